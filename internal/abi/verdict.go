package abi

import (
	"github.com/warpbell/warpbell/ibgda"
	"github.com/warpbell/warpbell/ptxgen"
)

// Refusal is a reason not to run a call. Each says what a Verdict's Detail and Value then hold.
type Refusal uint16

// The refusals.
const (
	Accepted        Refusal = iota
	IndexOutOfRange         // the token; the index
	RepeatedExpert          // the token; the index
	TooManyTokens           // the cap; the number of tokens
	NoRoom                  // the capacity in rows; the rows needed
	CallsDiffer             // the Signature of the lowest rank that is not masked; that rank<<32 | this rank's
	HandlesDiffer           // nothing; that lowest rank<<32, whose handle is of another dispatch
	NotDispatched           // combine was given a handle that no dispatch has used
	BadArgument             // as the host chooses
	NotLaidOut              // no layout has run with the handle
	Outgrown                // the tokens that a captured call has room for; those of the batch
	SmallHandle             // the tokens that the handle has room for; those that it needs
	Unfinished              // a wait for the other ranks failed. The watchdog reports that, and this is never reported
)

// Verdict is whether a call runs. The kernels bring every rank to the same one. Its zero value accepts the call.
type Verdict struct {
	Refusal Refusal
	Rank    ibgda.Rank // that it is about
	Detail  uint32
	Value   int64
}

// VerdictWords is a Verdict in a kernel and in memory: refusal<<16 | rank, the detail, and the value's halves.
// A zero first word accepts the call.
type VerdictWords Quad

// head is the first two words.
func (v Verdict) head() uint64 { return uint64(v.Detail)<<32 | uint64(v.Refusal)<<16 | uint64(v.Rank) }

func decodeVerdict(head, value uint64) Verdict {
	return Verdict{
		Refusal: Refusal(head >> 16),
		Rank:    ibgda.Rank(uint16(head)),
		Detail:  uint32(head >> 32),
		Value:   int64(value),
	}
}

// RefuseIf is a refusal where p holds, and acceptance elsewhere.
func RefuseIf(p ptxgen.Pred, why Refusal, rank, detail ptxgen.U32, value ptxgen.U64) VerdictWords {
	return VerdictWords{rank.OrN(int(why) << 16).Mul(p.U32()), detail, value.U32(), value.ShrN(32).U32()}
}

// Refused holds unless v accepts the call.
func (v VerdictWords) Refused() ptxgen.Pred { return v[0].NeN(0) }

// Is holds if v refuses the call for that reason.
func (v VerdictWords) Is(why Refusal) ptxgen.Pred { return v[0].ShrN(16).EqN(int(why)) }

// Or is v if that is a refusal, and else next.
func (v VerdictWords) Or(next VerdictWords) VerdictWords { return SelectVerdict(v.Refused(), v, next) }

// SelectVerdict is yes where p holds, and no elsewhere.
func SelectVerdict(p ptxgen.Pred, yes, no VerdictWords) (v VerdictWords) {
	for i := range v {
		v[i] = ptxgen.Select(p, yes[i], no[i])
	}
	return v
}
