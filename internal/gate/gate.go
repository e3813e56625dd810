// Package gate breaks the circle in which a pod must be Ready to be behind its
// Service, and behind its Service to prove that it is ready: while nobody
// serves the Service, it sets spec.publishNotReadyAddresses for a moment.
//
// Every replica applies the same level-triggered rule, so whatever a killed pod
// leaves behind, the next one cleans up.
package gate

import (
	"time"
)

// Action is a write to the Service.
type Action int

const (
	// Leave writes nothing.
	Leave Action = iota
	// Open sets the field.
	Open
	// Release gives the field up.
	Release
	// Rehearse is Open as a dry run.
	Rehearse
)

// Situation is all that the rule looks at.
type Situation struct {
	Ownership Ownership
	// Overdue means that the field has been held for as long as it may be.
	Overdue bool
	// Serving means that some endpoint, this pod's included, serves a route that opening would disturb.
	Serving bool
	// OtherLivePods means that another pod is listed and not terminating.
	OtherLivePods bool
	// Wanted means that this pod has a route to prove and is fit to take calls.
	Wanted bool
	// Unfit means that this pod is stopping or has a local failure.
	Unfit bool
	// Resting means that it is too soon to open again.
	Resting bool
}

// Decide is the rule.
func Decide(s Situation) Action {
	if s.Ownership.Held {
		if s.Serving || s.Overdue || s.Ownership.User != Unset || (s.Unfit && !s.OtherLivePods) {
			return Release
		}
		return Leave
	}
	if s.Wanted && !s.Unfit && !s.Serving && !s.Resting && s.Ownership.User == Unset {
		return Open
	}
	return Leave
}

// Deadline returns when a held field is overdue, by the local clock.
//
// The API server's timestamp lets a new pod clean up at once after a dead one.
// It is believed only within bounds, since the two clocks may disagree: the
// field is never held for longer than limit after it was first seen, and an
// opening that this pod watched happen always gets its full time.
func Deadline(ownership Ownership, firstSeen time.Time, sawItOpen bool, limit time.Duration) time.Time {
	if sawItOpen {
		return firstSeen.Add(limit)
	}
	return firstSeen.Add(limit - min(max(firstSeen.Sub(ownership.HeldSince), 0), limit))
}

// Rest returns how long a Service stays closed after its nth fruitless opening.
func Rest(openings int) time.Duration {
	const first, last = 250 * time.Millisecond, 2 * time.Second
	return min(first<<min(max(openings-1, 0), 8), last)
}
