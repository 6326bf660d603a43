//go:build race

package udp

import "sync/atomic"

var traffic atomic.Uint64

// synchronise tells the race detector, which cannot see raw system calls, that sending comes before receiving.
func synchronise() { traffic.Add(1) }
