package emu_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
	"github.com/warpbell/warpbell/ptxgen"
)

// Two ranks of one node each send a number to the other, and wait for what they are sent.
func Example() {
	swap, err := ptxgen.Build("swap", ptxgen.WarpSize, func(b *ptxgen.Builder) {
		mine, theirs, message := b.ParamPtr("mine"), b.ParamPtr("theirs"), b.Param("message")
		b.If(b.Lane().EqN(0), func() {
			theirs.StoreU8(message.U32(), ptxgen.Release(ptxgen.Sys))
			b.Poll(func(exit ptxgen.Exit) { exit.If(mine.LoadU8(ptxgen.Acquire(ptxgen.Sys)).NeN(0)) })
		})
	})
	check(err)

	machine := emu.New(emu.Options{Seed: 1})
	defer machine.Close()
	devices := []gpu.Device{machine.NewDevice(0), machine.NewDevice(0)}
	var inbox [2]gpu.Ptr
	for rank, device := range devices {
		inbox[rank], err = device.Alloc(1, gpu.Peer)
		check(err)
	}

	var received [2]byte
	errs := machine.Together(devices, func(rank int) error {
		function, err := devices[rank].Load(swap)
		check(err)
		stream, err := devices[rank].NewStream()
		check(err)
		args := []uint64{uint64(inbox[rank]), uint64(inbox[1-rank]), uint64(10 + rank)}
		check(stream.Launch(gpu.Launch{Func: function, Blocks: 1, Args: args}))
		return stream.Download(context.Background(), received[rank:rank+1], inbox[rank])
	})
	fmt.Println(received, errors.Join(errs...))
	// Output: [11 10] <nil>
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
