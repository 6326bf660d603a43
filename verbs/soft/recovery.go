package soft

import (
	"time"

	"github.com/warpbell/warpbell/verbs"
)

const (
	// maxProbe is the longest pause between probes.
	maxProbe   = 250 * time.Millisecond
	maxBackoff = 8
)

// recovery is how a requester gets over loss.
//
// The responder reports a gap as soon as a later packet comes, and the requester goes back to it. Where there is only
// silence, the requester probes after a few round trips, with its oldest and its newest packet: between them they draw
// either an acknowledgement or a report of the gap. A needless probe thus costs two packets and none of the window.
// The connection's timeout only counts retries.
type recovery struct {
	timeout              time.Duration
	retryLimit, rnrLimit int
	retries, rnrRetries  int // used since the last progress

	// Zero is not set.
	probeAt, retryAt instant
	probedAt         instant // until the probe is answered
	backoff          int
	resting          bool // until probeAt, for a receiver that was not ready
	wentBack         bool // since the last progress or probe

	// The round trip is timed from timedSince until unacked reaches timedUntil, if that is not 0.
	timedUntil sequence
	timedSince instant
}

// paused tells whether the requester sends nothing but probes.
func (r *recovery) paused() bool { return r.resting || r.probedAt != 0 }

// watch sets the deadlines that are missing, if packets await an answer.
func (q *qp) watch() {
	if q.unacked == q.sent || q.probeAt != 0 {
		return
	}
	if q.retryAt == 0 {
		q.retryAt = never
		if q.timeout != 0 {
			q.retryAt = q.d.now.add(q.timeout)
		}
	}
	patience := q.path.patience()
	q.wakeAt(min(q.retryAt, q.d.now.add(min(patience<<q.backoff, max(patience, maxProbe)))))
}

func (q *qp) noteProgress() {
	if q.timedUntil != 0 && q.unacked >= q.timedUntil {
		q.path.measure(time.Duration(q.d.now - q.timedSince))
		// Only a clean sample ends the backoff, or a path that has slowed would never be measured again.
		q.timedUntil, q.backoff = 0, 0
	}
	q.retries, q.rnrRetries, q.probeAt, q.retryAt, q.probedAt = 0, 0, 0, 0, 0
	q.resting, q.wentBack = false, false
}

func (q *qp) goBack() {
	q.seek(q.unacked)
	q.writtenOff, q.timedUntil, q.probedAt, q.backoff, q.wentBack = 0, 0, 0, 0, true
	q.charge()
}

func (q *qp) recoverLoss() {
	if !q.resting {
		q.path.shrink(q.d.now)
		q.goBack()
		q.probeAt = 0
	}
}

// missAnswer handles a response that has overtaken that of a read or an atomic. More like it will follow.
func (q *qp) missAnswer() {
	if !q.wentBack {
		q.recoverLoss()
	}
}

// rest waits for a receiver that is not ready.
func (q *qp) rest(delay time.Duration) {
	switch {
	case q.resting:
	case q.rnrLimit != verbs.EndlessRetries && q.rnrRetries == q.rnrLimit:
		q.giveUp(verbs.RNRRetryExceeded)
	default:
		q.rnrRetries++
		q.goBack()
		q.resting, q.retries, q.retryAt = true, 0, 0
		q.wakeAt(q.d.now.add(delay))
	}
}

func (q *qp) giveUp(status verbs.Status) {
	q.sends.oldest().status = status
	q.fail()
}

// expire is called at probeAt.
func (q *qp) expire() {
	q.probeAt = 0
	switch {
	case q.resting:
		// One packet asks whether the receiver is ready now. Its acknowledgement brings on the rest.
		q.resting = false
		q.transmit(1)
		return
	case q.d.now < q.retryAt:
	case q.retries == q.retryLimit:
		q.giveUp(verbs.RetryExceeded)
		return
	default:
		q.retries++
		q.retryAt = 0
	}
	q.probe()
}

func (q *qp) probe() {
	end, _ := q.sendRequest(q.sends.oldest(), q.unacked, true)
	if newest := q.next - 1; newest >= end {
		q.sendRequest(q.sends.at(q.find(newest)), newest, true)
	}
	if q.failIfOldest() {
		return
	}
	// A queue pair whose other end is gone must not keep the window from those beside it. Unless the peer has answered
	// since the last probe, let another find out whether it would.
	p := q.path
	scout := q.probedAt == 0 || p.heard < q.probedAt
	p.probed = p.probed || q.charged > 0
	q.probedAt, q.timedUntil, q.wentBack, q.backoff = q.d.now, 0, false, min(q.backoff+1, maxBackoff)
	q.watch()
	for flight := p.flight; scout && p.first != nil && p.flight == flight; {
		p.serve(1)
	}
	p.pump()
}

// breakSilence sends one packet past a full window that nothing has come back from for a while. Those that fill it
// may have lost their other ends, and their next probes may be far off.
func (q *qp) breakSilence() {
	if p := q.path; !q.paused() && q.d.now >= p.silentSince.add(p.patience()) {
		p.silentSince = q.d.now
		q.transmit(1)
	}
}

// writeOff frees the window of the queue pairs whose probes are unanswered, now that the peer has answered another.
func (d *device) writeOff(p *path) {
	p.probed = false
	for _, q := range d.timed {
		if q.path == p && q.probedAt != 0 {
			q.writtenOff = q.next
			q.charge()
		}
	}
	p.pump()
}
