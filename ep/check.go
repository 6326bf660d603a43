package ep

import (
	"cmp"
	"fmt"
	"math"

	"github.com/warpbell/warpbell/gpu"
	"github.com/warpbell/warpbell/internal/abi"
)

const (
	rowAlign           = 16
	sourceBytes        = 8
	maxExpertAlignment = 1 << 20
)

// A bad argument travels to the other ranks as two numbers: which argument, and what is wrong with it.
type (
	argument uint8
	problem  uint8
)

const (
	argHandle argument = iota
	argExpertAlignment
	argTokenCount
	argRoutingIndices
	argTokenData
	argTokenScales
	argTokenWeights
	argBias
	argRowsCapacity
	argRowsType
	argRowsMemory
	argRowsScaleWords
	argRowsData
	argRowsScales
	argRowsIndices
	argRowsWeights
	argRoutingDestinations
	argInput
	argWeights
	argOutput
	argExpertType
	argExpertScaling
	argExpertMemory
	argExpertData
	argExpertScales
	argGlobalScale
	argExpertCounts
	argStats
	argCall
	argTokenStrides
	argRowsStrides
	argRowsSources
	argExpertSources
	argRoutingWeights
)

var argumentNames = [...]string{
	argHandle:              "the handle",
	argExpertAlignment:     "Handle.ExpertAlignment",
	argTokenCount:          "Routing.Tokens",
	argRoutingIndices:      "Routing.Indices",
	argTokenData:           "Tokens.Data",
	argTokenScales:         "Tokens.Scales",
	argTokenWeights:        "Tokens.Weights",
	argBias:                "a bias",
	argRowsCapacity:        "Rows.Capacity",
	argRowsType:            "Rows.DType",
	argRowsMemory:          "Rows.Memory",
	argRowsScaleWords:      "Rows.ScaleWords",
	argRowsData:            "Rows.Data",
	argRowsScales:          "Rows.Scales",
	argRowsIndices:         "Rows.Indices",
	argRowsWeights:         "Rows.Weights",
	argRoutingDestinations: "Routing.Destinations",
	argInput:               "x",
	argWeights:             "weights",
	argOutput:              "out",
	argExpertType:          "ExpertRows.DType",
	argExpertScaling:       "ExpertRows.Scaling",
	argExpertMemory:        "ExpertRows.Memory",
	argExpertData:          "ExpertRows.Data",
	argExpertScales:        "ExpertRows.Scales",
	argGlobalScale:         "ExpertRows.GlobalScale",
	argExpertCounts:        "ExpertRows.Counts",
	argStats:               "a tensor of Stats",
	argCall:                "the call",
	argTokenStrides:        "Tokens.ScaleStrides",
	argRowsStrides:         "Rows.ScaleStrides",
	argRowsSources:         "Rows.Sources",
	argExpertSources:       "ExpertRows.Sources",
	argRoutingWeights:      "Routing.Weights",
}

const (
	missing problem = iota
	misaligned
	unregistered
	outOfRange
	foreign
	notBF16
	tooManyBiases
	needsScales
	normalOnly
	needsRowSources
	needsStridedScales
	overlapping
	needsLocalReduce
	givenToDispatch
	notCompiled
	notListed
)

var problemTexts = [...]string{
	missing:    "is 0, but the call needs it",
	misaligned: "is not aligned: data and biases need 16 bytes, and other tensors the size of an element",
	unregistered: "does not lie within memory that this buffer handed out: use Alloc, AllocRows or AllocExpertRows, " +
		"lower Capacity, or set Memory to Ordinary",
	outOfRange:         "is out of range",
	foreign:            "is not from this buffer's NewHandle, or was released",
	notBF16:            "must be BF16 in combine",
	tooManyBiases:      "is one too many: combine takes two",
	needsScales:        "is set, but Rows.DType has no scales",
	normalOnly:         "is set, but only normal mode fills it",
	needsRowSources:    "is set, but Config.RowSources is not",
	needsStridedScales: "is not row-major, which needs Config.StridedScales",
	needsLocalReduce:   "is set, but only a low-latency dispatch with Config.LocalReduce reads it",
	givenToDispatch:    "must be 0: with Config.LocalReduce the weights are those of the dispatch's Routing",
	overlapping:        "would put two scales in one word",
	notCompiled:        "needs a kernel that Config.Variants leaves out",
	notListed:          "needs the kernels of its DType: add that to Config.ExtraDTypes, or them to Config.Variants",
}

func describeArgument(v abi.Verdict) string {
	if int(v.Detail) >= len(argumentNames) || uint64(v.Value) >= uint64(len(problemTexts)) {
		return fmt.Sprintf("argument %d has problem %d", v.Detail, v.Value)
	}
	return argumentNames[v.Detail] + " " + problemTexts[v.Value]
}

func (b *Buffer) badArgument(a argument, p problem) abi.Verdict {
	return abi.Verdict{Refusal: abi.BadArgument, Rank: b.base.Rank, Detail: uint32(a), Value: int64(p)}
}

// checker keeps the first thing wrong with a call: if its batch has tokens, and if it has none.
type checker struct {
	buf            *Buffer
	verdict, empty *abi.Verdict
}

func (b *Buffer) checker(call *abi.Call) checker {
	return checker{b, &call.Verdict, &call.EmptyVerdict}
}

// withTokens is a checker for what matters only if the batch has tokens.
func (c checker) withTokens() checker { return checker{c.buf, c.verdict, c.verdict} }

func (c checker) require(ok bool, a argument, p problem) {
	for _, v := range [...]*abi.Verdict{c.verdict, c.empty} {
		if !ok && v.Refusal == abi.Accepted {
			*v = c.buf.badArgument(a, p)
		}
	}
}

// tensor checks an address, unless nothing will be done with it.
func (c checker) tensor(a argument, p gpu.Ptr, used bool, align int) {
	c.require(!used || p != 0, a, missing)
	c.require(!used || p%gpu.Ptr(align) == 0, a, misaligned)
}

// ifAligned is p, or 0 if it is misaligned. It is for outputs that even a refused call writes.
func ifAligned(p gpu.Ptr, align int) gpu.Ptr {
	if p%gpu.Ptr(align) != 0 {
		return 0
	}
	return p
}

// strides checks those of scales that have so many words a row.
func (c checker) strides(a argument, s Strides, words int) {
	inRange := min(s.Row, s.Word) >= 1 && max(s.Row, s.Word) <= abi.MaxStride
	c.require(s == Strides{} || inRange, a, outOfRange)
	c.require(s == Strides{} || s == Strides{words, 1} || c.buf.shape.StridedScales, a, needsStridedScales)
}

func (c checker) sides(t Tokens, r Rows, v abi.Variant) {
	s, format := c.buf.shape.For(v), r.DType.format()
	scaled, weighted := format.Scaled(), t.Weights != 0
	c.require(r.Capacity >= 0 && r.Capacity <= math.MaxInt32, argRowsCapacity, outOfRange)
	c.require(format.Valid(), argRowsType, outOfRange)
	c.require(r.Memory <= Registered, argRowsMemory, outOfRange)
	mostScales := cmp.Or(format, FP8.format()).ScaleWords(s.Hidden) // BF16 ignores the field, within reason
	c.require(r.ScaleWords >= 0 && r.ScaleWords <= mostScales, argRowsScaleWords, outOfRange)
	c.require(scaled || t.Scales == 0, argTokenScales, needsScales)
	c.withTokens().tensor(argTokenData, t.Data, true, rowAlign)
	c.withTokens().tensor(argTokenScales, t.Scales, scaled, 4)
	c.withTokens().tensor(argTokenWeights, t.Weights, weighted, 4)
	if words := r.scaleWords(s.Hidden); scaled {
		c.withTokens().strides(argTokenStrides, t.ScaleStrides, words)
		if r.Capacity > 0 {
			c.strides(argRowsStrides, r.ScaleStrides, words)
			c.require(!r.ScaleStrides.overlap(r.Capacity, words), argRowsStrides, overlapping)
		}
	}
	c.require(r.Sources == 0 || s.RowSources, argRowsSources, needsRowSources)

	rowTensor := func(a argument, p gpu.Ptr, used bool, align int, size int64) {
		used = used && r.Capacity > 0
		c.tensor(a, p, used, align)
		c.require(!used || r.Memory != Registered || c.buf.heap.holds(p, size), a, unregistered)
	}
	data, scales, indices, weights := r.sizes(s)
	rowTensor(argRowsData, r.Data, true, rowAlign, data)
	rowTensor(argRowsScales, r.Scales, scaled, 4, scales)
	rowTensor(argRowsIndices, r.Indices, r.Indices != 0, 8, indices)
	rowTensor(argRowsWeights, r.Weights, weighted, 4, weights)
	rowTensor(argRowsSources, r.Sources, r.Sources != 0, sourceBytes, int64(r.Capacity)*sourceBytes)
}

func (r Routing) indexBytes() int {
	if r.Int32 {
		return 4
	}
	return 8
}

func (b *Buffer) checkRouting(r Routing, limit int, weighted bool) (v abi.Verdict) {
	if r.Tokens > limit {
		return abi.Verdict{Refusal: abi.TooManyTokens, Rank: b.base.Rank, Detail: uint32(limit), Value: int64(r.Tokens)}
	}
	c := checker{b, &v, &v}
	c.require(r.Tokens >= 0, argTokenCount, outOfRange)
	c.tensor(argRoutingIndices, r.Indices, r.Tokens > 0, r.indexBytes())
	c.tensor(argRoutingWeights, r.Weights, weighted && r.Tokens > 0, 4)
	c.require(weighted || r.Weights == 0, argRoutingWeights, needsLocalReduce)
	return v
}
