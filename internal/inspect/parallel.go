package inspect

import "golang.org/x/sync/errgroup"

// maxInFlight bounds the requests of one step.
const maxInFlight = 32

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
