package ep_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/ep/bootstrap"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/gpu/emu"
)

const hidden, topK, tokens = 8, 2, 2

// Two ranks on two nodes, each with two experts that return their rows unchanged.
// For a real GPU, take each device from cuda.Open(0).
func Example() {
	machine := emu.New(emu.Options{})
	defer machine.Close()

	experts := [][]int64{
		{0, 3, 2, 3}, // rank 0: its first token goes to both ranks, its second to rank 1
		{1, -1, -1, -1},
	}
	reports := make([]string, 2)
	var ranks sync.WaitGroup
	for rank, peers := range bootstrap.InProcess(2) {
		dev := machine.NewDevice(rank)
		ranks.Go(func() { reports[rank] = layer(context.Background(), dev, peers, experts[rank]) })
	}
	ranks.Wait()
	fmt.Println(reports[0])
	fmt.Println(reports[1])
	// Output:
	// rank 0 received 2 rows, [1 1] by expert; its tokens of 1.5 came back as 3 and 1.5
	// rank 1 received 2 rows, [1 2] by expert; its tokens of 1.5 came back as 1.5 and 0
}

// layer is what each rank runs.
func layer(ctx context.Context, dev gpu.Device, peers bootstrap.Exchanger, experts []int64) string {
	group := must(ep.NewGroup(ctx, dev, peers, ep.GroupConfig{RanksPerNode: 1}))
	config := ep.Config{MaxTokens: tokens, Hidden: hidden, Experts: 4, TopK: topK}
	capacity := group.Size() * config.MaxTokens // the worst case
	config.RegisteredBytes = config.RowsBytes(capacity, ep.BF16)
	buf := must(group.NewBuffer(ctx, config))
	defer func() { check(buf.Close(ctx)) }()

	stream, handle, rows := must(dev.NewStream()), must(buf.NewHandle()), must(buf.AllocRows(capacity, ep.BF16))
	x := make([]byte, 0, 2*tokens*hidden)
	for range tokens * hidden {
		x = binary.LittleEndian.AppendUint16(x, uint16(math.Float32bits(1.5)>>16))
	}
	batch := ep.Tokens{Data: must(dev.Alloc(int64(len(x)), gpu.Private))}
	routing := ep.Routing{Tokens: tokens, Indices: must(dev.Alloc(8*tokens*topK, gpu.Private))}
	check(stream.Upload(ctx, batch.Data, x))
	check(stream.Upload(ctx, routing.Indices, must(binary.Append(nil, binary.LittleEndian, experts))))

	check(buf.Layout(stream, handle, routing))
	check(buf.Dispatch(stream, handle, batch, rows))
	// The experts' kernels would go here, on the same stream.
	check(buf.Combine(stream, handle, rows, batch))
	check(buf.Wait(ctx))

	counts := must(handle.Counts(ctx, stream))
	check(stream.Download(ctx, x, batch.Data))
	first := func(token int) float32 {
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(x[2*token*hidden:])) << 16)
	}
	return fmt.Sprintf("rank %d received %d rows, %v by expert; its tokens of 1.5 came back as %v and %v",
		group.Rank(), counts.Rows, counts.RowsPerExpert, first(0), first(1))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
