package readiness

import (
	"context"
	"sync"
	"time"
)

// quietPeriod without a call means that the routes to this pod are gone.
const quietPeriod = time.Second

// DrainContext returns a context for mgr.Start that ends some seconds after ctx.
//
// The API server goes on calling a pod that has left its Service, through
// pooled connections and routes that lag, and does not retry. So the server,
// and the caches that its webhooks read, keep running for Limits.DrainMin and
// then until calls have stopped, up to Limits.DrainMax. Meanwhile each reply
// closes its connection, and Check keeps passing.
//
// A pod that was never Ready, or a process outside a cluster, stops at once.
func (s *Server) DrainContext(ctx context.Context) context.Context {
	drained, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		s.drain()
		cancel(context.Cause(ctx))
	})
	return drained
}

func (s *Server) drain() {
	s.mu.Lock()
	s.stopping = true
	called := s.inCluster && (s.passed || s.plan.WasReady)
	s.mu.Unlock()
	s.wake()
	if !called {
		return
	}

	limits, began, calls := s.options.Limits, time.Now(), &traffic{}
	s.front.drain.Store(calls)
	s.options.Logger.Info("Draining webhook calls", "atLeast", limits.DrainMin.String(), "atMost", limits.DrainMax.String())
	for {
		s.mu.Lock()
		stopped, replanned := s.stopped, s.replanned
		s.mu.Unlock()
		now := time.Now()
		left := drainEnd(began, calls.lastSeen(now), limits).Sub(now)
		if stopped || left <= 0 {
			break
		}
		select {
		case <-replanned:
		case <-time.After(left):
		}
	}
	if time.Since(calls.lastSeen(time.Now())) < quietPeriod {
		s.options.Logger.Info("Stopping while webhook calls still arrive",
			"fix", "raise readiness.Options.Limits.DrainMax and the pod's terminationGracePeriodSeconds, or run a second replica")
	}
}

func drainEnd(began, lastCall time.Time, limits Limits) time.Time {
	return began.Add(min(max(lastCall.Add(quietPeriod).Sub(began), limits.DrainMin), limits.DrainMax))
}

// traffic notes the calls that arrive during a drain.
type traffic struct {
	mu       sync.Mutex
	inFlight int
	lastEnd  time.Time
}

func (t *traffic) begin() (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inFlight++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.inFlight--
		t.lastEnd = time.Now()
	}
}

func (t *traffic) lastSeen(now time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inFlight > 0 {
		return now
	}
	return t.lastEnd
}
