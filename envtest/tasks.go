package envtest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// settleTimeout bounds waits that take milliseconds unless something is broken.
const settleTimeout = time.Minute

const settleInterval = 20 * time.Millisecond

var errStopped = errors.New("the environment has stopped")

// tasks are the goroutines of one Environment. They end with ctx.
type tasks struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs task in the background, unless it is too late.
func (t *tasks) start(task func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Add(1)
	go func() {
		defer t.running.Done()
		task()
	}()
	return true
}

func (t *tasks) stop() error {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()

	done := make(chan struct{})
	go func() {
		t.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-time.After(settleTimeout):
		return fmt.Errorf("a pod's Main has not returned %s after its context ended", settleTimeout)
	}
}

// settle waits for a change to take effect.
func settle(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, settleInterval, settleTimeout, true, done); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
