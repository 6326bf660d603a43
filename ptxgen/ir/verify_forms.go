package ir

import "slices"

// own stands, in a form, for the instruction's Type.
const own = Void

// form is the shape of an Op, which the verifier checks and the printer relies on.
type form struct {
	name     string
	types    []Type // what Type may be; nil when the Op does not read it
	dst, src []Type
}

var (
	words    = []Type{U32, S32}
	integers = []Type{U32, S32, U64, S64}
	numbers  = []Type{U32, S32, U64, S64, F32}
	logical  = []Type{U32, S32, U64, S64, Pred}
	every    = []Type{U32, S32, U64, S64, F32, Pred}

	one, two, three = []Type{own}, []Type{own, own}, []Type{own, own, own}
)

var forms = map[Op]form{
	OpMov:     {"mov", every, one, one},
	OpAdd:     {"add", numbers, one, two},
	OpSub:     {"sub", numbers, one, two},
	OpMul:     {"mul", numbers, one, two},
	OpMulWide: {"mul.wide", []Type{U32}, []Type{U64}, two},
	OpDiv:     {"div", numbers, one, two},
	OpRem:     {"rem", integers, one, two},
	OpMin:     {"min", numbers, one, two},
	OpMax:     {"max", numbers, one, two},
	OpFma:     {"fma", []Type{F32}, one, three},
	OpAnd:     {"and", logical, one, two},
	OpOr:      {"or", logical, one, two},
	OpXor:     {"xor", logical, one, two},
	OpNot:     {"not", logical, one, one},
	OpShl:     {"shl", integers, one, []Type{own, U32}},
	OpShr:     {"shr", integers, one, []Type{own, U32}},
	OpPopc:    {"popc", integers, []Type{U32}, one},
	OpClz:     {"clz", integers, []Type{U32}, one},
	OpBrev:    {"brev", integers, one, one},
	OpPrmt:    {"prmt", words, one, three},
	OpSetp:    {"setp", numbers, []Type{Pred}, two},
	OpSelp:    {"selp", numbers, one, []Type{own, own, Pred}},

	OpCvt:        {"cvt", numbers, one, nil},
	OpPackBF16:   {"pack to BF16", nil, []Type{U32}, []Type{F32, F32}},
	OpPackE4M3:   {"pack to E4M3", nil, []Type{U32}, []Type{F32, F32}},
	OpUnpackE4M3: {"unpack from E4M3", nil, []Type{F32}, []Type{U32}},
	OpSpecial:    {"special register", []Type{U32, U64}, one, nil},
	OpParam:      {"parameter", nil, []Type{U64}, nil},

	OpLoad:            {"load", numbers, nil, nil},
	OpStore:           {"store", numbers, nil, nil},
	OpAtomic:          {"atomic", []Type{U32, U64}, nil, nil},
	OpFence:           {"fence", nil, nil, nil},
	OpFenceProxyAsync: {"proxy fence", nil, nil, nil},
	OpMbarInit:        {"mbarrier init", nil, nil, []Type{U32, U32}},
	OpMbarArrive:      {"mbarrier arrival", nil, nil, []Type{U32, U32}},
	OpMbarTryWait:     {"mbarrier wait", nil, []Type{Pred}, []Type{U32, U32}},
	OpBulkLoad:        {"bulk load", nil, nil, []Type{U32, U64, U32, U32}},
	OpBulkStore:       {"bulk store", nil, nil, []Type{U64, U32, U32}},
	OpBulkCommit:      {"bulk commit", nil, nil, nil},
	OpBulkWait:        {"bulk wait", nil, nil, nil},
	OpBulkRead:        {"bulk wait for reads", nil, nil, nil},

	OpShuffle:   {"shuffle", []Type{U32, S32, F32}, one, []Type{own, U32}},
	OpBallot:    {"ballot", nil, []Type{U32}, []Type{Pred}},
	OpVote:      {"vote", nil, []Type{Pred}, []Type{Pred}},
	OpReduce:    {"warp reduction", words, one, one},
	OpSyncWarp:  {"warp barrier", nil, nil, nil},
	OpBarSync:   {"barrier", nil, nil, []Type{U32}},
	OpBarArrive: {"barrier arrival", nil, nil, []Type{U32}},
	OpSleep:     {"sleep", nil, nil, nil},
}

// form is the form of in's Op, with the operands that depend on other fields filled in.
func (in *Instr) form() form {
	f := forms[in.Op]
	address := []Type{U64}
	if in.Space == Shared {
		address[0] = U32
	}
	switch in.Op {
	case OpCvt:
		f.src = []Type{in.From}
	case OpLoad:
		f.dst, f.src = slices.Repeat(one, len(in.Dst)), address
	case OpStore:
		f.src = slices.Concat(address, slices.Repeat(one, in.elements()))
	case OpAtomic:
		f.dst, f.src = one[:min(len(in.Dst), 1)], slices.Concat(address, one)
		if in.Fold == FoldCAS {
			f.src = append(f.src, own)
		}
	}
	return f
}

// resolve is the type that t, from in's form, stands for.
func (in *Instr) resolve(t Type) Type {
	if t == own {
		return in.Type
	}
	return t
}

// elements is the number of values that a load or a store moves.
func (in *Instr) elements() int {
	if in.Op == OpLoad {
		return len(in.Dst)
	}
	return max(len(in.Src)-1, 0)
}
