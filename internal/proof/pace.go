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

	// A call that meets silence may have gone out before its host had any rule for
	// the Service. Connection tracking then keeps its source port from that Service
	// for 2 min, and a real call that draws the port fails. So where the ports are
	// the API server's, the beat slows to this fraction of the silence so far.
	silenceDivisor = 4
)

func overlaps(kind Kind) bool { return kind == Call || kind == Canary }

// pace returns the time between attempts, and how many may run at once.
func pace(task Task, r *record, urgent, wasReady bool) (time.Duration, int) {
	var age time.Duration
	if !r.firstTry.IsZero() {
		age = r.lastTry.Sub(r.firstTry)
	}
	if urgent && !wasReady && age < urgentFor && (r.Fault == nil || looksLikeLag(r.Fault)) {
		if r.sparesPorts && !r.silentSince.IsZero() {
			return min(max(r.lastTry.Sub(r.silentSince)/silenceDivisor, urgentRetry), lastRetry), urgentParallel
		}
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
	reason := dialReason(fault)
	return metSilence(fault) || reason == diagnosis.ConnectionRefused || reason == diagnosis.NoEndpoints || reason == diagnosis.CallFailed
}

// metSilence includes an unanswered canary, since failurePolicy Ignore hides how it failed.
func metSilence(fault *diagnosis.Finding) bool {
	reason := dialReason(fault)
	return reason == diagnosis.Timeout || reason == diagnosis.NoRoute || reason == diagnosis.CanaryUnanswered
}

func dialReason(fault *diagnosis.Finding) diagnosis.Reason {
	if fault.Reason == diagnosis.APIServerCannotCall {
		return selfprobe.Classify(fault.Evidence)
	}
	return fault.Reason
}
