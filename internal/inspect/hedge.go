package inspect

import (
	"context"
	"sync"
	"time"
)

// A call that hangs can cost the API server a source port for 2 min (see
// docs/limits.md), so extra tries are few, and fewer once hanging has lasted.
const (
	quickHedge    = 500 * time.Millisecond
	quickHedgeFor = 10 * time.Second
	slowHedge     = 2 * time.Second
	hedgeLife     = time.Second
	// calmAfter without hanging ends a spell of it. That outlasts the reads between two rounds.
	calmAfter = 10 * time.Second
)

// hedgePace remembers a spell of hanging from one request to the next.
type hedgePace struct {
	mu          sync.Mutex
	began, last time.Time
}

// tried notes an extra try.
func (p *hedgePace) tried(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Sub(p.last) > calmAfter {
		p.began = now
	}
	p.last = now
}

// ended keeps a spell going if the request hung, though too briefly for a slow extra try.
func (p *hedgePace) ended(began, now time.Time) {
	if now.Sub(began) >= quickHedge {
		p.tried(now)
	}
}

// gap returns the time until the next extra try.
func (p *hedgePace) gap(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Sub(p.last) > calmAfter || now.Sub(p.began) < quickHedgeFor {
		return quickHedge
	}
	return slowHedge
}

// hedge returns the result of try. With a pace, it makes short extra tries
// while the first hangs, and returns any that passes: a connection begun before
// a route opened can hang on for the webhook's whole timeout. The first is
// left to finish, for only it can bring the API server's own error.
func hedge[T any](ctx context.Context, pace *hedgePace, try func(context.Context) T, passed func(T) bool) T {
	if pace == nil {
		return try(ctx)
	}
	var tries sync.WaitGroup
	defer tries.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results := make(chan T, 1)
	start := func(first bool) {
		tries.Add(1)
		go func() {
			defer tries.Done()
			ctx := ctx
			if !first {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, hedgeLife)
				defer cancel()
			}
			if result := try(ctx); first || passed(result) {
				select {
				case results <- result:
				default:
				}
			}
		}()
	}
	began := time.Now()
	start(true)
	for {
		select {
		case result := <-results:
			pace.ended(began, time.Now())
			return result
		case now := <-time.After(pace.gap(time.Now())):
			pace.tried(now)
			start(false)
		}
	}
}
