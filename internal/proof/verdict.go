package proof

import (
	"slices"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
)

// Effect is a row of the verdict table.
type Effect int

const (
	// Advice never touches readiness.
	Advice Effect = iota
	// Brief delays the first Ready by Policy.Delay at most.
	Brief
	// Unproved is Brief, but for longer on a fresh install and for good under Policy.Strict.
	Unproved
	// Block prevents the first Ready.
	Block
	// Fatal makes even a Ready pod unready.
	Fatal
)

// Fault is a finding and what it does to readiness.
type Fault struct {
	Stage   diagnosis.Stage
	Effect  Effect
	Finding *diagnosis.Finding
	// Gating means that it keeps the pod unready now.
	Gating bool
}

// Pending reports whether the fault only says that a result is awaited.
func (f Fault) Pending() bool { return f.Finding.Reason == diagnosis.Pending }

// add ignores a nil finding, and one that is there already.
func (s *step) add(stage diagnosis.Stage, effect Effect, finding *diagnosis.Finding) {
	s.plan.Tried[stage] = true
	if finding != nil && !s.has(func(f Fault) bool {
		return f.Stage == stage && f.Effect == effect && f.Finding.Reason == finding.Reason && f.Finding.Cause == finding.Cause
	}) {
		s.plan.Faults = append(s.plan.Faults, Fault{Stage: stage, Effect: effect, Finding: finding})
	}
}

func (s *step) has(match func(Fault) bool) bool { return slices.ContainsFunc(s.plan.Faults, match) }

// holdsBackDelay spares a delay that has begun from a mere wait, such as for a
// handshake on a pod IP that was learnt late.
func (s *step) holdsBackDelay(f Fault) bool {
	return f.Effect >= Block && (s.unblockedSince.IsZero() || !f.Pending())
}

func (s *step) judge(scope scope) {
	s.plan.Ready = true
	for i, fault := range s.plan.Faults {
		if s.gates(fault.Effect, scope) {
			s.plan.Faults[i].Gating, s.plan.Ready = true, false
		}
	}
}

func (s *step) gates(effect Effect, scope scope) bool {
	switch {
	case effect == Fatal:
		return true
	case effect == Advice, s.wasReady():
		return false
	case effect == Block, s.unblockedSince.IsZero(), effect == Unproved && s.policy.Strict:
		return true
	case effect == Unproved && s.freshInstall(scope):
		return s.before(s.unblockedSince.Add(s.policy.InstallDelay))
	}
	return s.before(s.unblockedSince.Add(s.policy.Delay))
}

// freshInstall is false when in doubt, since the long delay must never hit a
// restart. It compares two timestamps of the API server, so our clock has no say.
func (s *step) freshInstall(scope scope) bool {
	pod, known := s.seen.pod()
	var oldest time.Time
	for _, target := range scope.targets {
		if target.exists() && (len(target.entries) > 0 || len(scope.entries) == 0) {
			if created := target.service.CreationTimestamp.Time; oldest.IsZero() || created.Before(oldest) {
				oldest = created
			}
		}
	}
	return known && !pod.Restarted && !oldest.IsZero() && pod.Created.Sub(oldest).Abs() <= s.policy.InstallWindow
}
