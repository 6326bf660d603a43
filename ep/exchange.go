package ep

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpbell/warpbell/internal/allgather"
	"github.com/warpbell/warpbell/internal/sanitize"
)

// protocol changes whenever ranks of two releases could not work together: in what they tell each other on the host,
// or in what their kernels do.
const protocol = 4

// exchange is one collective step: it gives every rank's value to all, or the first failure.
func exchange[T any](ctx context.Context, g *Group, name string, own error, value T) ([]T, error) {
	mine := allgather.Message[T]{Protocol: protocol, Step: name, Value: value, Config: errors.Is(own, ErrConfig)}
	if own != nil {
		mine.Error = own.Error()
	}
	values, err := allgather.Do(mine, func(encoded []byte) ([][]byte, error) { return g.gather(ctx, name, encoded) })
	switch peer, _ := errors.AsType[*allgather.PeerError](err); {
	case own != nil:
		return nil, own
	case peer == nil:
		return values, err
	case peer.Kind == allgather.OtherProtocol:
		return nil, configErrorf("the protocol version is %s on rank %d but %d on rank %d: "+
			"run the same release on every rank", peer.Text, peer.Index, protocol, g.Rank())
	case peer.Kind == allgather.OtherStep:
		return nil, g.outOfStep(name, Rank(peer.Index), peer.Text)
	case peer.Config:
		return nil, configErrorf("rank %d: %s", peer.Index, peer.Text)
	}
	return nil, fmt.Errorf("%s: %w", name, err)
}

// barrier is a step that carries only failures.
func (g *Group) barrier(ctx context.Context, name string, own error) error {
	_, err := exchange(ctx, g, name, own, struct{}{})
	return err
}

func (g *Group) outOfStep(mine string, other Rank, theirs string) error {
	return fmt.Errorf("%w: rank %d is %s while rank %d is %s",
		ErrMismatch, g.Rank(), mine, other, sanitize.Text(theirs))
}

func (g *Group) gather(ctx context.Context, name string, mine []byte) ([][]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	here := step{Name: name, Round: int(g.rounds.Load()), Entered: true}
	g.log.DebugContext(ctx, "waiting for all ranks", "step", name)
	// A rank that waits for this one elsewhere then knows where it is.
	stop := g.postIfSlow(min(g.timeout/4, grace), func(n *report) { n.Step = here })
	messages, err := g.peers.AllGather(bounded, mine)
	stop()
	if err == nil && len(messages) != g.Size() {
		err = fmt.Errorf("the exchanger returned %d messages for %d ranks", len(messages), g.Size())
	}
	if err == nil {
		g.rounds.Add(1)
		return messages, nil
	}
	if errors.Is(ctx.Err(), context.Canceled) && errors.Is(err, context.Canceled) {
		// The ranks that had not come yet are not at fault.
		// If another quit first, that may be why this one was cancelled.
		earlier := g.quitters(ctx)
		here.Interrupted = earlier == nil
		g.post(func(n *report) { n.Step, n.Lost, n.Reason = here, earlier, interrupted })
		return nil, fmt.Errorf("%s: %w", name, ctx.Err())
	}
	g.post(func(n *report) { n.Step = here })
	return nil, g.explain(name, err)
}

// setting is a number that all ranks must agree on.
type setting struct {
	Name  string
	Value int
}

func oneIf(on bool) int {
	if on {
		return 1
	}
	return 0
}

func (s setting) differs(rank Rank, theirs, first int) error {
	return configErrorf("%s is %d on rank %d but %d on rank 0: it must be the same on every rank",
		s.Name, theirs, rank, first)
}

// agree is an exchange that fails unless all ranks have the same settings.
func agree(ctx context.Context, g *Group, name string, own error, settings []setting) error {
	var mine []int
	for _, s := range settings {
		mine = append(mine, s.Value)
	}
	all, err := exchange(ctx, g, name, own, mine)
	for r, theirs := range all {
		if len(theirs) != len(settings) {
			return configErrorf("rank %d has other settings than rank %d: run the same release on every rank",
				r, g.Rank())
		}
		for i, s := range settings {
			if theirs[i] != all[0][i] {
				return s.differs(Rank(r), theirs[i], all[0][i])
			}
		}
	}
	return err
}
