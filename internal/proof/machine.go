// Package proof decides whether a pod is ready, and what to try next.
//
// It does no I/O and reads no clock: a [Machine] is fed observations, results
// and the time, and answers with plans. That lets a simulation run the very
// decisions that run in a pod.
package proof

import (
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// Machine remembers what one process has proved. It is not safe for concurrent use.
type Machine struct {
	policy   Policy
	records  map[Task]*record
	openings map[string]*opening

	// unblockedSince starts the delay. It and fitSince are zero while that is not so.
	unblockedSince, fitSince time.Time
	// readySince is when the pod was first Ready, and never goes back to zero.
	readySince time.Time
	// served means that the pod has been seen behind a Service as Ready.
	served bool
	// mutualTLS means that the listener demands a client certificate.
	mutualTLS bool
	// answeredEntry is that of the listener's last good handshake.
	answeredEntry webhooks.Entry
}

// Plan is the verdict, and the work that is due.
type Plan struct {
	Ready bool
	// WasReady means that the first Ready has happened.
	WasReady bool
	// Faults are in the order in which they were found.
	Faults []Fault
	// Tried has the stages that apply to this pod.
	Tried map[diagnosis.Stage]bool

	// Attempts are to be started now; each ends in a call of Machine.Record.
	Attempts []Attempt
	// Entries are those that this pod serves.
	Entries []webhooks.Entry
	// Watched means that Entries are complete and current. Only then may they choose
	// the pair: a stale caBundle must have no say, nor may a few speak for all.
	Watched bool
	// Hold has the Services on which admission calls must wait.
	Hold []string
	// Quiet means that nothing waits for polls any more.
	Quiet bool
	// Releasing means that stopping now could leave a Service open.
	Releasing bool
	// Wake is when to step again if nothing changes.
	Wake time.Time
}

// New returns a machine that has proved nothing.
func New(policy Policy) *Machine {
	return &Machine{policy: policy, records: map[Task]*record{}, openings: map[string]*opening{}}
}

// step is one evaluation in progress.
type step struct {
	*Machine
	seen Observation
	now  time.Time
	plan Plan
	// serving means that a Service lists this pod as Ready, and not from before a restart.
	serving bool
	// trusted has the caBundles that trust the served chain.
	trusted [][]byte
}

// Step evaluates every stage afresh.
func (m *Machine) Step(seen Observation, now time.Time) Plan {
	s := &step{Machine: m, seen: seen, now: now}
	s.plan = Plan{Tried: map[diagnosis.Stage]bool{}, Wake: now.Add(listenerPeriod), Quiet: true}
	if seen.Passed && m.readySince.IsZero() {
		m.readySince = now
	}

	var scope scope
	if m.policy.Level > Local {
		scope = s.findScope()
	}
	s.certificate()
	s.listener(scope)
	if m.policy.Level > Local {
		s.trust(scope)
		s.handlers(scope)
	}
	s.since(&m.unblockedSince, !s.has(s.holdsBackDelay))
	if m.policy.Level >= Route {
		s.routes(scope)
	}
	s.judge(scope)
	s.forgetUnwanted()

	// A pod whose probe does not ask us is Ready all the same.
	if s.plan.Ready && s.serving && !s.wasReady() {
		m.readySince, s.plan.Wake = now, now
	}
	m.served = m.served || (s.serving && s.wasReady())
	s.plan.WasReady, s.plan.Entries, s.plan.Watched = s.wasReady(), scope.entries, seen.watchesEntries()
	s.plan.Quiet = s.plan.Quiet && s.wasReady()
	return s.plan
}

func (m *Machine) wasReady() bool { return !m.readySince.IsZero() }

// before reports whether the deadline is still ahead, and if so wakes the machine for it.
func (s *step) before(deadline time.Time) bool {
	if !s.now.Before(deadline) {
		return false
	}
	if deadline.Before(s.plan.Wake) {
		s.plan.Wake = deadline
	}
	return true
}

// since keeps start at the time when the condition last became true.
func (s *step) since(start *time.Time, condition bool) {
	if !condition {
		*start = time.Time{}
	} else if start.IsZero() {
		*start = s.now
	}
}

// patience is how long a failure that every healthy start has for a moment goes unnamed.
func (s *step) patience() time.Duration { return s.policy.Delay / 5 }

func pending(awaited string) *diagnosis.Finding {
	return &diagnosis.Finding{Reason: diagnosis.Pending, Cause: "waiting for " + awaited}
}
