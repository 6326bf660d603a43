package app

import (
	"context"
	"io"
	"os"
	"strconv"

	"github.com/warpbell/warpbell/ep"
	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/reference"
	"github.com/warpbell/warpbell/internal/tensorfile"
	"github.com/warpbell/warpbell/internal/trial"
)

// slabBytes bounds how much of an output is on the host at once.
const slabBytes = 8 << 20

func checkOutput(output, input string) error {
	out, outErr := os.Stat(output)
	in, inErr := os.Stat(input)
	if outErr == nil && inErr == nil && os.SameFile(out, in) {
		return usagef("--output %s is the file of --input, which would be lost: choose another name", output)
	}
	return Usage(tensorfile.CheckWritable(output))
}

// writeOutput saves a trial's results. If ctx ends first, the file at path stays as it was.
func writeOutput(ctx context.Context, path string, t *trial.Trial) error {
	p, slab := t.Plan, make([]byte, slabBytes)
	hidden, topK := p.Batch.Hidden, p.Batch.Topology.TopK
	dataBytes, scaleBytes := p.RowBytes()

	var tensors []tensorfile.Tensor
	for r, side := range t.Sides {
		add := func(s stem, d tensorfile.DType, at gpu.Ptr, rows, columns, rowBytes int) {
			tensors = append(tensors, tensorfile.Tensor{
				Info: tensorfile.Info{Name: s.of(r), DType: d, Shape: []int{rows, columns}},
				Data: func(w io.Writer) error { return download(ctx, w, side.Stream, at, int64(rows)*int64(rowBytes), slab) },
			})
		}
		rows, received := p.Rows(side.ID), side.Received
		add("combined_x", tensorfile.BF16, side.Combined.Data, p.Tokens(side.ID), hidden, 2*hidden)
		add("recv_topk_idx", tensorfile.I64, received.Indices, rows, topK, 8*topK)
		if p.Options.DType == ep.FP8 {
			add("recv_x", tensorfile.E4M3, received.Data, rows, hidden, dataBytes)
			add("recv_scales", tensorfile.F32, received.Scales, rows, reference.ScaleGroups(hidden), scaleBytes)
		} else {
			add("recv_x", tensorfile.BF16, received.Data, rows, hidden, dataBytes)
		}
	}
	return tensorfile.Write(path, tensors, map[string]string{versionKey: strconv.Itoa(FormatVersion)})
}

func download(ctx context.Context, w io.Writer, s gpu.Stream, at gpu.Ptr, size int64, slab []byte) error {
	for done := int64(0); done < size; done += int64(len(slab)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		part := slab[:min(int64(len(slab)), size-done)]
		if err := s.Download(ctx, part, at.Add(done)); err != nil {
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}
