package proof

import (
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/selfprobe"
)

const (
	firstRetry = 20 * time.Millisecond
	lastRetry  = 2 * time.Second
	// lastReadyRetry only has a warning to clear.
	lastReadyRetry = time.Minute

	// No watch says when a proxy has programmed a route, and a connection made
	// too early can hang. So for a while calls start at a fixed beat, without
	// waiting for the ones before.
	urgentRetry    = 100 * time.Millisecond
	urgentFor      = time.Minute
	urgentParallel = 24
)

func overlaps(kind Kind) bool { return kind == Call || kind == Canary }

// pace returns the time between attempts, and how many may run at once.
func pace(task Task, r *record, urgent, wasReady bool) (time.Duration, int) {
	var age time.Duration
	if !r.firstTry.IsZero() {
		age = r.lastTry.Sub(r.firstTry)
	}
	if urgent && !wasReady && age < urgentFor && (r.Fault == nil || looksLikeLag(r.Fault)) {
		return urgentRetry, urgentParallel
	}
	releaseAwaitsAPI := task.Action == gate.Release && r.Fault != nil && r.Fault.Reason == diagnosis.APIUnavailable
	if wasReady && !releaseAwaitsAPI {
		return min(max(age, urgentRetry), lastReadyRetry), 1
	}
	return min(max(age/2, firstRetry), lastRetry), 1
}

// looksLikeLag reports whether a route that is not programmed yet fails this way.
func looksLikeLag(fault *diagnosis.Finding) bool {
	reason := fault.Reason
	if reason == diagnosis.APIServerCannotCall {
		reason = selfprobe.Classify(fault.Evidence)
	}
	switch reason {
	case diagnosis.ConnectionRefused, diagnosis.Timeout, diagnosis.NoRoute, diagnosis.NoEndpoints,
		diagnosis.CallFailed, diagnosis.CanaryUnanswered:
		return true
	default:
		return false
	}
}
