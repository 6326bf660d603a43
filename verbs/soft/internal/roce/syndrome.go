package roce

import "time"

// Syndrome is what an acknowledgement says.
type Syndrome uint8

// The syndromes, but for those of [NotReady].
const (
	Accepted       Syndrome = 0x1f // with no limit on credits
	OutOfSequence  Syndrome = 0x60
	InvalidRequest Syndrome = 0x61
	AccessError    Syndrome = 0x62
	OperationError Syndrome = 0x63

	notReady  Syndrome = 0x20
	valueMask Syndrome = 0x1f
)

// IsAck tells whether s is a positive acknowledgement.
func (s Syndrome) IsAck() bool { return s&^valueMask == 0 }

// IsNotReady tells whether s asks the sender to try again after [Syndrome.Delay].
func (s Syndrome) IsNotReady() bool { return s&^valueMask == notReady }

// Delay is how long a receiver that is not ready wants the sender to wait.
func (s Syndrome) Delay() time.Duration {
	const unit = 10 * time.Microsecond
	switch code := s & valueMask; code {
	case 0:
		return unit << 16
	case 1:
		return unit
	default: // 2, 3, 4, 6, 8, 12, ...
		return unit * time.Duration(2+code%2) << (code/2 - 1)
	}
}

// NotReady is the syndrome that asks for the shortest wait of at least delay, or else for the longest.
func NotReady(delay time.Duration) Syndrome {
	for s := notReady + 1; s.IsNotReady(); s++ {
		if s.Delay() >= delay {
			return s
		}
	}
	return notReady
}
