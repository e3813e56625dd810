package inspect

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxInFlight bounds the requests of one step.
	maxInFlight = 32
	// hedgeInterval and hedgeLife pace the extra tries beside one that hangs.
	hedgeInterval = 300 * time.Millisecond
	hedgeLife     = time.Second
)

func inParallel[T any](items []T, work func(T)) {
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	for _, item := range items {
		group.Go(func() error {
			work(item)
			return nil
		})
	}
	_ = group.Wait()
}

func together(steps ...func()) { inParallel(steps, func(step func()) { step() }) }

// hedge returns the result of try. If impatient, it makes short extra tries
// while the first hangs, and returns any that passes: a connection begun before
// a route opened can hang on for the webhook's whole timeout. The first is
// left to finish, for only it can bring the API server's own error.
func hedge[T any](ctx context.Context, impatient bool, try func(context.Context) T, passed func(T) bool) T {
	if !impatient {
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
	start(true)
	ticker := time.NewTicker(hedgeInterval)
	defer ticker.Stop()
	for {
		select {
		case result := <-results:
			return result
		case <-ticker.C:
			start(false)
		}
	}
}
