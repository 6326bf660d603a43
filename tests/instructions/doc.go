// Package instructions holds one table of small kernels that covers every instruction of the IR. Each is run on the
// emulator against plain Go, assembled by ptxas, and run on a card against the emulator, bit for bit.
package instructions
