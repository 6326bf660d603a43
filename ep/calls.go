package ep

import (
	"errors"
	"fmt"
	"math"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/abi"
)

// Layout queues the work of filling h from a batch's routing. It involves no other rank. Bad routing is kept in the
// handle, for the dispatch to report on every rank.
func (b *Buffer) Layout(s gpu.Stream, h *Handle, r Routing) error {
	if !h.live() || h.buf != b {
		return fmt.Errorf("%w: the handle is not from this buffer's NewHandle, or was released", ErrArgument)
	}
	if err := b.enter(s); err != nil {
		return err
	}
	call := abi.LayoutCall{
		Handle: h.at, Owner: h.owner, Room: h.room, ExpertAlignment: 1,
		Verdict: b.checkRouting(r, b.shape.MaxTokens, false),
	}
	if r.Tokens > h.room && call.Verdict.Refusal == abi.Accepted {
		call.Verdict = abi.Verdict{
			Refusal: abi.SmallHandle, Rank: b.base.Rank, Detail: uint32(h.room), Value: int64(r.Tokens),
		}
	}
	aligns := h.ExpertAlignment >= 0 && h.ExpertAlignment <= maxExpertAlignment
	checker{b, &call.Verdict, &call.Verdict}.require(aligns, argExpertAlignment, outOfRange)
	if call.Verdict.Refusal == abi.Accepted {
		call.Indices, call.IndexBytes, call.Tokens = r.Indices, r.indexBytes(), r.Tokens
		call.Destinations = r.Destinations
		call.ExpertAlignment = max(h.ExpertAlignment, 1)
	}
	call.Claimed = claimedTokens(r)
	b.expect(&h.slot, batchSize{call.Tokens, call.Claimed})
	b.args = call.AppendArgs(b.args[:0])
	err := s.Launch(b.launch(b.variantFor(h, abi.LayoutCount)))
	if err != nil || call.Tokens < b.shape.OneLaunchBelow() {
		return b.fail(err)
	}
	return b.fail(s.Launch(b.launch(b.variantFor(h, abi.LayoutPlace))))
}

// Count queues an exchange of counts that moves no rows, so that the caller can read [Handle.Counts] and allocate
// exactly the Rows that a dispatch needs. It is collective.
func (b *Buffer) Count(s gpu.Stream, h *Handle) error {
	if b.shape.MaxTokens == 0 {
		return errNoNormalMode
	}
	call := b.callWith(s, h)
	wanted := b.variantFor(h, abi.Dispatch)
	call.Signature = abi.Signature{Variant: b.nearestVariant(wanted), CountOnly: true}
	b.checker(&call).require(call.Signature.Variant.Expanded == wanted.Expanded, argCall, notCompiled)
	call.Tokens, call.Capacity = math.MaxInt32, math.MaxInt32
	return b.submit(s, &call)
}

// Dispatch queues the sending of each token to the ranks of its experts, once to each rank. It is collective.
// Dispatching again with the same handle, as a backward pass does, puts new data in the same rows.
//
// When the call has completed on s, out is whole, and no other rank is using this rank's memory.
func (b *Buffer) Dispatch(s gpu.Stream, h *Handle, in Tokens, out Rows) error {
	call := b.callWith(s, h)
	v := b.variantFor(h, abi.Dispatch)
	v.Format = out.DType.format()
	b.bind(&call, v, in, out)
	return b.submit(s, &call)
}

// Combine queues the reverse of h's dispatch: each token gets the sum of its BF16 rows from all ranks, and of their
// weights if out has Weights. Rows are not multiplied by weights. A token that chose no expert gets zeros. Up to two
// biases, each BF16 [tokens][Hidden], are added last. It is collective.
//
// Sums are in FP32. A node's ranks are added in rising order, each other node's sum is rounded to BF16 for the
// network, and the nodes are added in rising order.
//
// In the expanded layout a rank's rows are added by rising expert, padding is not read, and each row's weight goes
// back to the slot that named its expert. Slots of -1 get 0. See also [Config.LocalReduce].
func (b *Buffer) Combine(s gpu.Stream, h *Handle, in Rows, out Tokens, biases ...gpu.Ptr) error {
	call := b.callWith(s, h)
	in.Indices, in.Sources = 0, 0
	b.bind(&call, b.variantFor(h, abi.Combine), out, in)
	c := b.checker(&call)
	c.require(in.DType == BF16, argRowsType, notBF16)
	c.require(len(biases) <= len(call.Biases), argBias, tooManyBiases)
	copy(call.Biases[:], biases)
	for _, bias := range biases {
		c.withTokens().tensor(argBias, bias, true, rowAlign)
	}
	return b.submit(s, &call)
}

func (b *Buffer) callWith(s gpu.Stream, h *Handle) abi.Call {
	call := b.base
	own := h.live() && h.buf == b
	b.checker(&call).require(own, argHandle, foreign)
	if own {
		h.fill(s, &call)
	}
	return call
}

// variantFor is an operation's variant for the layout of a handle, which may be a bad one.
func (b *Buffer) variantFor(h *Handle, op abi.Op) abi.Variant {
	return abi.Variant{Op: op, Expanded: b.shape.BothLayouts && h != nil && h.expanded}
}

// bind puts both sides into a call, and checks them.
func (b *Buffer) bind(call *abi.Call, v abi.Variant, t Tokens, r Rows) {
	if t.Weights == 0 {
		r.Weights = 0
	}
	v.Ordinary = r.Memory != Registered
	call.Signature = abi.Signature{Variant: v, Weighted: t.Weights != 0, ScaleWords: r.scaleWords(b.shape.Hidden)}
	call.TokenData, call.TokenScales, call.TokenWeights = ifAligned(t.Data, rowAlign), t.Scales, ifAligned(t.Weights, 4)
	call.RowData, call.RowScales, call.RowIndices, call.RowWeights = r.Data, r.Scales, r.Indices, r.Weights
	call.RowSources, call.Capacity = r.Sources, r.Capacity
	call.TokenStrides = t.ScaleStrides.orRowMajor(call.Signature.ScaleWords)
	call.RowStrides = r.ScaleStrides.orRowMajor(call.Signature.ScaleWords)
	b.checker(call).sides(t, r, v)
}

// submit launches a collective call, even a refused one: that is how the other ranks hear of it.
func (b *Buffer) submit(s gpu.Stream, call *abi.Call) error {
	if b.shape.MaxTokens == 0 {
		return errNoNormalMode
	}
	b.requireKernel(call)
	b.args = call.AppendArgs(b.args[:0])
	return b.serve(s, call.Signature.Variant)
}

// serve launches a kernel that may use the network, with the arguments in b.args.
func (b *Buffer) serve(s gpu.Stream, v abi.Variant) error {
	if err := b.enter(s); err != nil {
		return err
	}
	launch := b.launch(v)
	if b.engine != nil {
		b.noteCapture(s)
		return b.fail(b.engine.Serve(s, launch))
	}
	return b.fail(s.Launch(launch))
}

// enter orders the next launch on s after the buffer's last.
func (b *Buffer) enter(s gpu.Stream) error {
	if err := b.health(); err != nil {
		return err
	}
	if s == nil {
		return fmt.Errorf("%w: the stream is nil", ErrArgument)
	}
	if b.callerOrders {
		return nil
	}
	if b.last != nil && b.last != s {
		if err := b.follow(s); err != nil {
			return err
		}
	}
	b.last = s
	return nil
}

// follow has s wait for the stream of the last call.
func (b *Buffer) follow(s gpu.Stream) error {
	inside, err := s.Capturing()
	lastInside, lastErr := b.last.Capturing()
	switch {
	case err != nil || lastErr != nil:
		return b.fail(errors.Join(err, lastErr))
	case inside && !lastInside:
		// The wait would spoil the capture.
		return fmt.Errorf("%w: the stream is being captured, and the last call was on another; "+
			"call Wait before the capture begins, or set Config.CallerOrdersStreams", ErrArgument)
	}
	if err := b.last.Record(b.moved); err != nil {
		return b.fail(err)
	}
	return b.fail(s.WaitFor(b.moved))
}

// fail breaks the buffer if the device gave an error, because this rank is then out of step with the others.
func (b *Buffer) fail(err error) error {
	if err != nil {
		b.broken = err
	}
	return err
}
