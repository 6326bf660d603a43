// Package kernels generates layout, dispatch and combine for one exact shape, and defines the memory that they share
// with the host. Programs use it through package ep.
//
// A call goes like this on every rank:
//
//  1. One warp runs the handshake. It learns how many rows each source sends, where each receiver wants them, and
//     whether any rank refuses the call. Nobody writes a row before that.
//  2. Sixteen agent warps a block move rows. A sender takes a run of its own rank's tokens, called a track. It places
//     rows on its node itself, and sends a token once to each other node, through a ring to the forwarder of the same
//     track there, which places them on that node. Combine takes the same paths backwards, summing as it goes.
//  3. With ordinary memory, which peers cannot address, an agent works on a staging slot of its own instead, and asks
//     a server warp of the other rank to copy between that slot and the row.
//  4. Each block tells its twins on the node that it is done with their memory, and waits to hear the same.
//
// No cycle of waits can form: servers wait for nobody, a forwarder waits only for servers or for any one of its
// rings, and a sender waits only for those two.
package kernels

import (
	"fmt"

	"github.com/warpbell/warpbell/ptxgen"
)

// ID names one of a shape's kernels.
type ID uint8

// The kernels. Each runs in a grid of Shape.SMs blocks; the first two take a [LayoutCall], the others a [Call].
const (
	LayoutCount ID = iota
	LayoutPlace
	DispatchBF16Registered
	DispatchBF16Ordinary
	DispatchFP8Registered
	DispatchFP8Ordinary
	CombineRegistered
	CombineOrdinary

	// Count is the number of kernels.
	Count = iota
)

var names = [Count]string{
	"layout_count", "layout_place",
	"dispatch_bf16_registered", "dispatch_bf16_ordinary", "dispatch_fp8_registered", "dispatch_fp8_ordinary",
	"combine_registered", "combine_ordinary",
}

// String is the kernel's name in PTX.
func (id ID) String() string {
	if id >= Count {
		return fmt.Sprintf("kernel %d", uint8(id))
	}
	return names[id]
}

func (id ID) fp8() bool { return id == DispatchFP8Registered || id == DispatchFP8Ordinary }

func (id ID) combines() bool { return id == CombineRegistered || id == CombineOrdinary }

func (id ID) ordinary() bool {
	return id == DispatchBF16Ordinary || id == DispatchFP8Ordinary || id == CombineOrdinary
}

// Generate builds one kernel.
func Generate(s Shape, id ID) (*ptxgen.Kernel, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	switch {
	case id >= Count:
		return nil, fmt.Errorf("there is no %s", id)
	case id == LayoutCount:
		return buildLayout(s, id, (*layout).count)
	case id == LayoutPlace:
		return buildLayout(s, id, (*layout).place)
	case id.combines():
		return buildCall(s, id, combine)
	}
	return buildCall(s, id, dispatch)
}
