package proof

import (
	"crypto/x509"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// Kind is a kind of I/O that the machine asks for.
type Kind int

const (
	// Listen is a TLS handshake with this process.
	Listen Kind = iota
	// Greet is a TLS handshake with a peer.
	Greet
	// Call is a review sent to the library's path.
	Call
	// Canary is the dry run that makes the API server call.
	Canary
	// Write is a change to the Service, or a rehearsal of one.
	Write
)

// Task is something to try until it passes. What makes it another task is in
// here, so a result can never be credited to a Service or address that replaced its own.
type Task struct {
	Kind Kind
	// Address is dialled; if Bound, without the dial option.
	Address string
	Bound   bool
	// Owner is the uid of the Service, or of the peer.
	Owner types.UID
	// Action is written at the resource version Version.
	Action  gate.Action
	Version string
}

// Attempt is one try at a task.
type Attempt struct {
	Task
	// Entry says which name to ask for and which CA to trust.
	Entry   webhooks.Entry
	Service *corev1.Service

	began  time.Time
	record *record
}

// Result is how an attempt ended.
type Result struct {
	// Fault is nil if it passed.
	Fault *diagnosis.Finding
	// Chain is what a handshake was shown.
	Chain []*x509.Certificate
	// MutualTLS means that the server demanded a client certificate.
	MutualTLS bool
}

// record is what is known of a task.
type record struct {
	wanted bool
	// context describes the surroundings; when it changes, a retry is due at once.
	context string
	// firstTry starts the back-off. lastTry is the latest start or failure.
	firstTry, lastTry time.Time
	inFlight          int
	// sparesPorts means that attempts may use source ports which the API server needs.
	sparesPorts bool
	// silentSince is the first start since an attempt last had any answer, be it a refusal.
	silentSince time.Time
	// validFrom voids attempts that began earlier.
	validFrom time.Time

	passed bool
	// Result is the latest, and began is when its attempt did.
	Result
	began        time.Time
	failingSince time.Time
	failures     int
}

// Record takes the result of an attempt. Results may come in any order.
func (m *Machine) Record(attempt Attempt, result Result, now time.Time) {
	r := attempt.record
	if r.inFlight--; attempt.Kind == Write {
		m.recordWrite(attempt, result.Fault)
	}
	if result.Fault == nil || !metSilence(result.Fault) {
		r.silentSince = time.Time{}
	}
	// Only the listener is asked again once it has passed.
	if attempt.began.Before(r.validFrom) || (r.passed && attempt.Kind != Listen) {
		return
	}
	if r.passed = result.Fault == nil; r.passed {
		r.failingSince, r.failures = time.Time{}, 0
	} else if r.failures++; r.failures == 1 {
		r.failingSince = now
	}
	if r.passed && attempt.Kind == Listen {
		m.answeredEntry = attempt.Entry
	}
	if r.passed || !attempt.began.Before(r.began) {
		r.Result, r.began = result, attempt.began
	}
	if !overlaps(attempt.Kind) {
		r.lastTry = now
	}
}

// track keeps a task's record for another step.
func (s *step) track(task Task) *record {
	r := s.records[task]
	if r == nil {
		r = &record{}
		s.records[task] = r
	}
	r.wanted = true
	return r
}

func (s *step) forgetUnwanted() {
	for task, r := range s.records {
		if !r.wanted {
			delete(s.records, task)
		}
		r.wanted = false
	}
}

// void withdraws a proof, but keeps the last failure as evidence.
func (s *step) void(r *record) { r.passed, r.validFrom = false, s.now }

// rouse ends the back-off if the context has changed.
func (r *record) rouse(context string) {
	if context != r.context {
		r.context, r.firstTry = context, time.Time{}
	}
}

// try starts an attempt if the task is unproved and one is due.
func (s *step) try(attempt Attempt, urgent bool) *record {
	r := s.track(attempt.Task)
	if !r.passed {
		interval, parallel := pace(attempt.Task, r, urgent, s.wasReady())
		s.start(attempt, r, interval, parallel)
	}
	return r
}

func (s *step) start(attempt Attempt, r *record, interval time.Duration, parallel int) {
	if r.inFlight >= parallel || (!r.firstTry.IsZero() && s.before(r.lastTry.Add(interval))) {
		return
	}
	s.since(&r.firstTry, true)
	s.since(&r.silentSince, true)
	if r.lastTry, r.inFlight = s.now, r.inFlight+1; r.inFlight < parallel {
		s.before(s.now.Add(interval))
	}
	attempt.began, attempt.record = s.now, r
	s.plan.Attempts = append(s.plan.Attempts, attempt)
}

// failure returns the record's fault, or the stand-in while there is none or it is too young to name.
func (s *step) failure(r *record, standIn *diagnosis.Finding) *diagnosis.Finding {
	switch {
	case r.passed:
		return nil
	case r.Fault == nil:
		return standIn
	case looksLikeLag(r.Fault) && s.before(r.failingSince.Add(s.patience())):
		standIn.Evidence = r.Fault.Evidence
		return standIn
	}
	return r.Fault
}
