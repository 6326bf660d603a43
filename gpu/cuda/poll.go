package cuda

import (
	"context"
	"runtime"
	"time"
)

const (
	spinFor  = 500 * time.Microsecond
	maxPause = 2 * time.Millisecond
)

// poll asks done until it says yes or fails. The driver's own waits cannot be cancelled, and may hold a lock that
// is needed to launch the very kernel that the awaited one waits for.
func poll(ctx context.Context, done func() (bool, error)) error {
	start := time.Now()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if waited := time.Since(start); waited < spinFor {
			runtime.Gosched()
		} else {
			time.Sleep(min(waited/16, maxPause))
		}
	}
}
