package kube

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
	// idleRetry paces polls, and is the limit for forbidden requests, after Client.Idle.
	idleRetry = 3 * time.Minute
)

// backoff doubles up to a limit. Its zero value starts again.
type backoff struct{ last time.Duration }

func (b *backoff) next(limit time.Duration) time.Duration {
	b.last = min(max(2*b.last, firstRetry), limit)
	return b.last - rand.N(b.last/4) // Jitter, so that replicas do not return together.
}

// pause waits for the delay to pass, for a signal on wake, or for ctx to end.
func pause(ctx context.Context, delay time.Duration, wake <-chan struct{}) {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
}
