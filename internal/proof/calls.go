package proof

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/canary"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

func (s *step) callService(t *target, o *opening, route route, effect Effect) {
	const stage = diagnosis.StageService
	if headless := webhooks.Headless(t.service.Service); headless != nil {
		s.add(stage, effect, headless)
		return
	}
	address := net.JoinHostPort(t.service.Spec.ClusterIP, strconv.Itoa(int(route.port.Port)))
	r := s.call(t, o, Attempt{Task: Task{Kind: Call, Address: address, Owner: t.service.UID}, Entry: route.entry})
	finding := s.failure(r, pending("a call through Service "+t.name.String()))
	if finding != nil && finding == r.Fault && looksLikeLag(finding) {
		finding = &diagnosis.Finding{
			Reason:   finding.Reason,
			Cause:    fmt.Sprintf("this pod cannot call Service %s at %s", t.name, address),
			Evidence: finding.Evidence,
			Fix: fmt.Sprintf("check kube-proxy on this node, and that NetworkPolicies allow port %d; "+
				"where a pod cannot reach itself through a Service (no hairpin, an egress policy), install the canary", s.policy.Port),
			Err: finding.Err,
		}
		if effect == Advice {
			finding.Fix = "none is needed, since the API server's own call passed: a pod without hairpin, or under an egress policy, cannot call itself"
		}
	}
	s.addCall(stage, effect, finding, r, t, o)
}

// canary reports whether the API server's own call has been answered.
func (s *step) canary(t *target, o *opening, routes []route) bool {
	const stage = diagnosis.StageAPIServer
	unavailable := Advice
	if s.policy.Level == APIServer {
		unavailable = Unproved
	}
	entry, match, installed := s.bestCanary(t, routes)
	if !installed {
		if s.policy.Level == APIServer {
			s.add(stage, Unproved, canary.Missing(t.name))
		}
		return false
	}
	if match == webhooks.Never {
		s.add(stage, unavailable, canary.NotSelected(entry))
		return false
	}

	task := Task{Kind: Canary, Address: net.JoinHostPort(t.service.Spec.ClusterIP, strconv.Itoa(int(entry.Port))), Owner: t.service.UID}
	r := s.call(t, o, Attempt{Task: task, Entry: entry, Service: t.service.Service})
	finding := s.failure(r, pending("the API server to call Service "+t.name.String()))
	// Under failurePolicy Fail, a dry run that passes without the mark never called.
	if finding != nil && finding.Reason == diagnosis.CanaryUnanswered && finding.Err == nil && match == webhooks.Maybe && !entry.FailOpen {
		s.add(stage, unavailable, canary.NotSelected(entry))
		s.add(stage, Advice, s.seen.Namespace.Fault)
		return false
	}
	s.addCall(stage, Unproved, finding, r, t, o)
	return r.passed
}

func (s *step) bestCanary(t *target, routes []route) (best webhooks.Entry, match webhooks.Match, installed bool) {
	for _, entry := range t.entries {
		if !entry.IsCanary() || !slices.ContainsFunc(routes, func(r route) bool { return r.port.Port == entry.Port }) {
			continue
		}
		if candidate := canary.Matches(entry, t.service.Service, s.namespace()); !installed || candidate > match {
			best, match, installed = entry, candidate, true
		}
	}
	return best, match, installed
}

// call tries a route while something can answer on it.
func (s *step) call(t *target, o *opening, attempt Attempt) *record {
	r := s.track(attempt.Task)
	pod, _ := s.seen.pod()
	r.sparesPorts = attempt.Kind == Canary || pod.HostNetwork
	// Until kubelet has seen us pass, a proof is only as good as the route that it took.
	if o.routeLost && !s.wasReady() {
		s.void(r)
	}
	if s.fitSince.IsZero() && (!s.wasReady() || s.seen.Stopping) {
		r.firstTry = s.fitSince
	} else if o.reachable {
		r.rouse(servingEndpoints(t) + string(attempt.Entry.CABundle))
		s.try(attempt, !o.peerServing())
	}
	return r
}

// addCall never holds a call that a peer may have failed against this pod.
func (s *step) addCall(stage diagnosis.Stage, effect Effect, finding *diagnosis.Finding, r *record, t *target, o *opening) {
	// Pooled connections still lead to a pod that is leaving, but on a cold start that must not end the proof.
	suspects := peerNames(t, func(peer webhooks.Endpoint) bool { return peer.Serving || (peer.Terminating && s.wasReady()) })
	switch {
	case r.passed, r.Fault == nil, len(suspects) == 0, effect == Advice:
	case r.Fault.Reason == diagnosis.PermissionDenied, r.Fault.Reason == diagnosis.APIUnavailable:
	case r.began.Before(o.peerServingSince) && !s.wasReady():
		finding = pending("a call through Service " + t.name.String() + ", which a peer now serves")
	default:
		fix := finding.Fix
		if fix == "" {
			fix = r.Fault.Fix
		}
		effect, finding = Advice, &diagnosis.Finding{
			Reason:   diagnosis.PeerFailed,
			Cause:    fmt.Sprintf("a call through Service %s failed while %s served it", t.name, plaintext.List(suspects)),
			Evidence: string(r.Fault.Reason) + ": " + r.Fault.Evidence,
			Fix:      "none if that pod is being replaced; if this outlasts the rollout, " + fix,
			Err:      r.Fault.Err,
		}
	}
	s.add(stage, effect, finding)
}
