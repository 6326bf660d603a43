package ibv

import (
	"errors"
	"fmt"
	"syscall"

	abi "github.com/warpbell/warpbell/internal/libibverbs"
	"github.com/warpbell/warpbell/verbs"
)

func (q *qp) PostSend(requests []verbs.SendRequest) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.ready("post a send", verbs.ReadyToSend); err != nil {
		return 0, err
	}
	n, stop := q.lists.linkSends(requests)
	return post(q, "send", q.device.ops.PostSend, q.lists.sends[:n], stop)
}

func (q *qp) PostRecv(requests []verbs.RecvRequest) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.ready("post a receive", verbs.Init); err != nil {
		return 0, err
	}
	n, stop := q.lists.linkRecvs(requests)
	return post(q, "receive", q.device.ops.PostRecv, q.lists.recvs[:n], stop)
}

// ready checks the state itself, as most drivers write to the ring whatever it is.
func (q *qp) ready(call string, least verbs.State) error {
	if q.handle != 0 && q.state >= least {
		return nil
	}
	call += " on " + q.String()
	if err := q.refresh(call); err != nil || q.state >= least {
		return err
	}
	return q.device.refuse(call, verbs.ErrState, "it is in state %s, and must first reach %s", q.state, least)
}

// post hands a linked list to the driver. stop is why the list ends before the caller's batch does, if it does.
func post[WR any](q *qp, what string, fn abi.Func, list []WR, stop error) (int, error) {
	if len(list) > 0 {
		refused := q.lists.refused
		*refused = 0
		if errno := abi.Errno(q.frame.Call(fn, q.handle, abi.AddressOf(&list[0]), abi.AddressOf(refused))); errno != 0 {
			taken := 0
			for taken < len(list) && abi.AddressOf(&list[taken]) != *refused {
				taken++
			}
			if errno == syscall.ENOMEM || errno == syscall.ENOSPC {
				return taken, verbs.ErrQueueFull
			}
			return taken, q.device.failed(q.posting(what, taken), errno)
		}
	}
	if stop == nil || errors.Is(stop, verbs.ErrQueueFull) {
		return len(list), stop
	}
	return len(list), q.device.callError(q.posting(what, len(list)), verbs.ErrInvalid, stop)
}

func (q *qp) posting(what string, index int) string {
	return fmt.Sprintf("post %s %d of a batch on %s", what, index, q)
}
