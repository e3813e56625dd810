package proof

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/webhooks"
)

const (
	// linger is how long after a release a proxy may still send calls to an unready pod.
	linger = 10 * time.Second
	// statusGrace lets kubelet publish a probe that passed just before the Service was overdue.
	statusGrace = 2 * time.Second
)

// opening is what is remembered of one Service.
type opening struct {
	uid       types.UID
	ownership gate.Ownership
	// overdue is when a held field must go.
	overdue time.Time
	// fruitless counts the openings that ended with nobody serving.
	fruitless            int
	restUntil, holdUntil time.Time
	// askedAt is the resource version that this process asked to open.
	askedAt string
	// writable is known once a write has passed; until then writeFault may say why not.
	writable   bool
	writeFault *diagnosis.Finding

	waitingSince, ownServingSince, peerServingSince time.Time

	// stale means that the pod is listed as serving, perhaps from before a restart.
	stale bool
	// serving means that some pod is; reachable, that a call can be answered.
	serving, reachable bool
	// routeLost means that a route which an earlier call took has ended in this step.
	routeLost bool
}

func (o *opening) peerServing() bool { return !o.peerServingSince.IsZero() }

func (s *step) observeOpening(t *target) *opening {
	o, ownership := s.openings[t.name.Name], t.service.Ownership
	seenBefore := o != nil && o.uid == t.service.UID
	if !seenBefore {
		o = &opening{uid: t.service.UID}
		s.openings[t.name.Name] = o
	}
	before, wasServing := o.ownership, o.serving

	s.since(&o.ownServingSince, slices.ContainsFunc(t.own, isServing))
	s.since(&o.peerServingSince, slices.ContainsFunc(t.peers, isServing))
	o.stale = !o.ownServingSince.IsZero() && !s.wasReady() && s.before(o.ownServingSince.Add(s.policy.PeerWait))
	ownServing := !o.ownServingSince.IsZero() && !o.stale
	s.serving = s.serving || ownServing

	published := ownership.Held || ownership.User == gate.Published
	reopened := ownership.Held && (!before.Held || !before.HeldSince.Equal(ownership.HeldSince))
	closed := (before.Held || before.User == gate.Published) && (!published || reopened)
	o.ownership, o.serving = ownership, ownServing || o.peerServing()
	o.reachable = o.serving || (published && len(t.own) > 0)
	o.routeLost = !o.serving && (wasServing || closed || !o.reachable)

	if reopened {
		o.overdue = gate.Deadline(ownership, s.now, seenBefore, s.policy.Open)
		o.holdUntil = o.overdue.Add(linger)
	}
	if before.Held && !ownership.Held {
		o.holdUntil = s.now.Add(linger)
		if !o.serving {
			o.fruitless++
			o.restUntil = s.now.Add(gate.Rest(o.fruitless))
		}
	}
	return o
}

// driveGate opens or releases the Service, and says whether calls on it must wait.
func (s *step) driveGate(t *target, o *opening, routes []route) {
	wanted, peersSettled := len(routes) > 0 && s.stillStarting(), true
	if len(routes) > 0 && !s.seen.Stopping {
		peersSettled = s.greetPeers(t, routes[0])
	}
	// Until this pod is listed, nothing shows which of the other ports it would join.
	wanted = wanted && (len(t.own) > 0 || !slices.ContainsFunc(t.bystanders, isServing))
	s.since(&o.waitingSince, wanted && !o.serving)
	s.plan.Quiet = s.plan.Quiet && (o.waitingSince.IsZero() || o.ownership.User != gate.Unset)

	action := gate.Decide(gate.Situation{
		Ownership:     o.ownership,
		Overdue:       o.ownership.Held && !s.before(o.overdue) && !s.before(s.readySince.Add(statusGrace)),
		Serving:       o.serving || sharedPort(t) != nil,
		OtherLivePods: slices.ContainsFunc(t.peers, func(peer webhooks.Endpoint) bool { return !peer.Terminating }),
		Wanted:        wanted && !o.stale && (peersSettled || !s.before(o.waitingSince.Add(s.policy.PeerWait))),
		Unfit:         s.seen.Stopping || s.has(func(f Fault) bool { return f.Effect >= Block && !f.Pending() }),
		Resting:       s.before(o.restUntil),
	})
	rehearse := o.writeFault != nil || (!o.writable && !s.wasReady())
	if action == gate.Leave && rehearse && o.serving && len(routes) > 0 && o.ownership.User == gate.Unset && !s.seen.Stopping {
		action = gate.Rehearse
	}
	s.write(t, o, action)

	// Held counts even if a peer is to release it, for that one may be stopping too.
	s.plan.Releasing = s.plan.Releasing || o.ownership.Held || o.askedAt == t.service.ResourceVersion
	if s.mustHold(o) {
		s.plan.Hold = append(s.plan.Hold, t.name.Name)
	}
}

// stillStarting outlasts the first Ready, since the pod may have other checks
// that keep it from behind the Service. It ends, or they could keep it open for good.
func (s *step) stillStarting() bool {
	if s.fitSince.IsZero() || s.served || !s.seen.Services.Live() || !s.seen.Endpoints.Live() {
		return false
	}
	return (s.policy.Strict && !s.wasReady()) || s.before(s.fitSince.Add(max(s.policy.InstallDelay, s.policy.Delay)))
}

func (s *step) write(t *target, o *opening, action gate.Action) {
	if o.ownership.User != gate.Unset && action == gate.Leave {
		o.writeFault = nil
	}
	if action != gate.Leave {
		task := Task{Kind: Write, Owner: o.uid, Action: action}
		if action != gate.Rehearse {
			task.Version = t.service.ResourceVersion
		}
		started := len(s.plan.Attempts)
		s.try(Attempt{Task: task, Service: t.service.Service}, false)
		if action == gate.Open && len(s.plan.Attempts) > started {
			// A proxy may see the change before our own watch does.
			o.askedAt, o.holdUntil = task.Version, s.now.Add(linger)
		}
	}
	switch {
	case o.writeFault != nil:
		s.add(diagnosis.StageService, writeEffect(o), o.writeFault)
	case action == gate.Rehearse:
		s.add(diagnosis.StageService, Unproved, pending("a dry run of opening Service "+t.name.String()))
	}
}

func writeEffect(o *opening) Effect {
	switch reason := o.writeFault.Reason; {
	case reason == diagnosis.PermissionDenied || reason == diagnosis.APIUnavailable:
		return Unproved
	case o.serving:
		return Advice // A broken peer may be what refuses it.
	case reason == diagnosis.ServicePinnedClosed:
		return Brief
	}
	return Unproved
}

func (m *Machine) recordWrite(attempt Attempt, fault *diagnosis.Finding) {
	o := m.openings[attempt.Service.Name]
	if o == nil || o.uid != attempt.Owner {
		return
	}
	o.writable, o.writeFault = fault == nil, fault
	// After a timeout the write may have landed all the same.
	if attempt.Action == gate.Open && fault != nil && fault.Reason != diagnosis.APIUnavailable && !o.ownership.Held {
		o.askedAt, o.holdUntil = "", time.Time{}
	}
}

// mustHold errs towards answering: a pod that cannot tell whether it is Ready behaves as a stock one.
// So it does once a peer is Ready, perhaps on this pod's answer: a proxy that lags may know no other pod.
func (s *step) mustHold(o *opening) bool {
	pod, _ := s.seen.pod()
	cutOff := s.seen.Pod.Fault != nil && s.seen.Pod.Fault.Reason == diagnosis.APIUnavailable
	ready := !o.ownServingSince.IsZero() || (pod.Ready && s.wasReady() && !s.served)
	return !ready && !o.peerServing() && !cutOff && s.seen.Services.Live() && s.seen.Endpoints.Live() &&
		o.ownership.User != gate.Published && s.before(o.holdUntil)
}
