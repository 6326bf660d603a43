package warp

import (
	"slices"

	"github.com/warpbell/warpbell/ptxgen"
)

// Watchdog bounds the waits of a kernel. The first warp to fail says why and sets the abort word; every other wait
// then gives up too. Nothing traps, so the CUDA context lives on.
type Watchdog struct {
	Timeout ptxgen.U64    // nanoseconds that one wait may take
	Abort   ptxgen.Global // a zeroed 4-byte word in device memory; it stays set
	Record  ptxgen.Global // FailureBytes of zeroed memory for ReadFailure; may be the host's
}

// Aborted reports whether any warp has failed.
func (d Watchdog) Aborted(b *ptxgen.Builder) ptxgen.Pred { return d.abortWord(b).NeN(0).Any() }

func (d Watchdog) abortWord(b *ptxgen.Builder) ptxgen.U32 {
	return d.Abort.LoadU32(ptxgen.Relaxed(ptxgen.GPU), ptxgen.When(IsLeader(b)))
}

// Guard runs body, which the warp leaves early if one of its waits fails or is aborted.
func (d Watchdog) Guard(b *ptxgen.Builder, body func(w Waiter)) {
	b.Scope(func(exit ptxgen.Exit) { body(Waiter{b: b, watchdog: d, giveUp: exit}) })
}

// Waiter waits on behalf of a warp, inside a [Watchdog.Guard].
type Waiter struct {
	b        *ptxgen.Builder
	watchdog Watchdog
	giveUp   ptxgen.Exit
	checks   []func() // see Checking
}

// Patient is a Waiter that takes n times as long to fail. Use it to wait for a warp that has deadlines of its own, so
// that the failure names that warp's wait, which is nearer to the cause.
func (w Waiter) Patient(n int) Waiter {
	w.watchdog.Timeout = w.watchdog.Timeout.MulN(n)
	return w
}

// Checking is a Waiter that also runs check each time it finds that it must go on waiting.
func (w Waiter) Checking(check func()) Waiter {
	w.checks = append(slices.Clip(w.checks), check)
	return w
}

// Until repeats pass until no lane is waiting. What a lane acquired in the last pass, the whole warp has acquired.
// When time runs out, the lowest lane still waiting gives the cause.
func (w Waiter) Until(pass func() (waiting ptxgen.Pred, why Cause)) {
	b := w.b
	deadline := ptxgen.NewVar(b.U64(0))
	b.PollUntil(deadline, func(done ptxgen.Exit) {
		aborted := w.watchdog.abortWord(b) // first, so that a pass takes one trip to memory and not two
		waiting, why := pass()
		done.If(waiting.Any().Not())
		w.giveUp.If(aborted.NeN(0).Any())
		for _, check := range w.checks {
			check()
		}
		// The clock is first read here, so a wait that is already over costs one pass and no more.
		now, set := b.Now(), deadline.Get()
		deadline.Set(ptxgen.Select(set.EqN(0), now.Add(w.watchdog.Timeout), set))
		w.FailIf(now.Ge(deadline.Get()).Any().And(waiting), why)
	})
	b.SyncWarp()
}

// AtLeast waits, in each active lane, until that lane's 8-byte counter has reached why.Want, and acquires it.
// For a counter that the lanes share, make only the leader active: lanes that each load it may see different moments.
func (w Waiter) AtLeast(counter ptxgen.Global, scope ptxgen.Scope, active ptxgen.Pred, why Cause) {
	w.Until(func() (ptxgen.Pred, Cause) {
		why.Seen = counter.LoadU64(ptxgen.Acquire(scope), ptxgen.When(active))
		return active.And(why.Seen.Lt(why.Want)), why
	})
}

// FailIf aborts the kernel if failed holds in any lane. The lowest such lane gives the cause.
func (w Waiter) FailIf(failed ptxgen.Pred, why Cause) {
	b := w.b
	b.If(failed.Any(), func() {
		b.If(b.Lane().Eq(First(failed)), func() {
			// The election is on the device because the record may be in host memory, which has no atomics.
			before := ptxgen.Atomic(w.watchdog.Abort, ptxgen.Exchange, b.U32(1), ptxgen.Relaxed(ptxgen.GPU))
			b.If(before.EqN(0), func() { why.store(b, w.watchdog.Record) })
		})
		w.giveUp.Now()
	})
}
