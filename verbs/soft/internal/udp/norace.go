//go:build !race

package udp

func synchronise() {}
