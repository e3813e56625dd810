package certwatch

import (
	"context"
	"time"
)

const (
	// slowPoll backs up events, at the pace of the stock watcher.
	slowPoll = 10 * time.Second
	// fastPoll is for when something is awaited and no event may announce it.
	fastPoll = 250 * time.Millisecond
)

// signal wakes one loop. Raising it never blocks.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns at the signal or after the delay, and reports whether ctx is still live.
func (s signal) wait(ctx context.Context, delay time.Duration) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-s:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sleep(ctx context.Context, delay time.Duration) bool { return signal(nil).wait(ctx, delay) }
