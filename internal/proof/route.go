package proof

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// route is a port of a Service that entries call, and that may lead to this pod.
type route struct {
	port corev1.ServicePort
	// entry calls it, and trusts the certificate if any that calls it does.
	entry webhooks.Entry
	// listed means that the EndpointSlices show it leading here.
	listed bool
}

// routes runs the stages service and apiserver for every Service.
func (s *step) routes(scope scope) {
	const stage = diagnosis.StageService
	s.since(&s.fitSince, !s.seen.Stopping && !s.has(func(f Fault) bool { return f.Effect > Advice && f.Stage != diagnosis.StageHandlers }))
	if s.seen.NoAccess != nil {
		return
	}
	for _, fault := range []*diagnosis.Finding{s.seen.Services.Fault, s.seen.Endpoints.Fault} {
		if fault != nil {
			s.add(stage, Unproved, fault)
		}
	}
	if s.seen.Pod.Fault != nil {
		s.add(stage, Advice, s.seen.Pod.Fault)
	}
	known := s.seen.Services.Synced && s.seen.Endpoints.Synced && answered(s.seen.Pod)
	if !known && len(scope.entries) > 0 {
		s.add(stage, Unproved, pending("the first read of the pod, its Services and their EndpointSlices"))
	}

	for _, t := range scope.targets {
		var routes []route
		if known && len(t.entries) > 0 {
			routes = s.findRoutes(t)
		}
		if !t.selects {
			continue
		}
		o := s.observeOpening(t)
		s.driveGate(t, o, routes)
		if len(routes) > 0 {
			s.prove(t, o, routes)
		}
	}
	maps.DeleteFunc(s.openings, func(name string, _ *opening) bool {
		return !slices.ContainsFunc(scope.targets, func(t *target) bool { return t.selects && t.name.Name == name })
	})
}

// findRoutes reports the faults that show without a call, and returns what is left to prove.
func (s *step) findRoutes(t *target) []route {
	const stage = diagnosis.StageService
	if !t.exists() {
		s.add(stage, Unproved, webhooks.MissingService(t.name))
		return nil
	}
	var routes []route
	var seen []int32
	for _, entry := range t.entries {
		if slices.Contains(seen, entry.Port) {
			if i := slices.IndexFunc(routes, func(r route) bool { return r.port.Port == entry.Port }); i >= 0 && !s.trusts(routes[i].entry) {
				routes[i].entry = entry
			}
			continue
		}
		seen = append(seen, entry.Port)
		port, fault := webhooks.ResolvePort(t.service.Service, entry.Port)
		if fault == nil {
			fault = s.notSelected(t)
		} else {
			fault.Evidence += fmt.Sprintf("; %s calls port %d", entry, entry.Port)
		}
		if fault == nil {
			fault = s.wrongTargetPort(t, port, entry)
		}
		if t.elsewhere {
			s.add(stage, Advice, fault)
		} else if s.add(stage, Unproved, fault); fault == nil {
			routes = append(routes, route{port: port, entry: entry, listed: len(t.own) > 0})
		}
	}
	return routes
}

func (s *step) notSelected(t *target) *diagnosis.Finding {
	if t.selects {
		return nil
	}
	if pod, known := s.seen.pod(); known {
		return webhooks.NotSelected(t.service.Service, s.policy.Pod.Name, pod.Labels)
	}
	return s.notListed(t)
}

func (s *step) notListed(t *target) *diagnosis.Finding {
	if s.fitSince.IsZero() || s.before(s.fitSince.Add(s.patience())) {
		return pending("Service " + t.name.String() + " to list this pod")
	}
	finding := &diagnosis.Finding{
		Reason:   diagnosis.NoEndpoints,
		Cause:    fmt.Sprintf("Service %s does not list pod %s", t.name, s.policy.Pod.Name),
		Evidence: "none of its EndpointSlices has the pod",
		Fix:      "check that the Service's selector matches the pod's labels, and that kube-controller-manager is running",
	}
	if blocked := s.blockedEndpoints(t); blocked != nil {
		finding.Evidence, finding.Fix = blocked.Cause, blocked.Fix
	}
	return finding
}

// wrongTargetPort lets another port pass if our mark comes back from it, as it does through a proxy in the pod.
func (s *step) wrongTargetPort(t *target, port corev1.ServicePort, entry webhooks.Entry) *diagnosis.Finding {
	if len(t.own) == 0 {
		return nil
	}
	evidence := fmt.Sprintf("its targetPort is %s, which the pod does not declare", port.TargetPort.String())
	if i := slices.IndexFunc(t.own, func(e webhooks.Endpoint) bool { return e.PortName == port.Name && e.Port != 0 }); i >= 0 {
		if t.own[i].Port == s.policy.Port {
			return nil
		}
		r := s.try(Attempt{Task: Task{Kind: Call, Address: t.own[i].Address(), Owner: t.service.UID}, Entry: entry}, false)
		if r.passed {
			return nil
		} else if r.Fault == nil {
			return pending("an answer from " + t.own[i].Address())
		}
		evidence = fmt.Sprintf("its targetPort is %s, which is port %d of the pod", port.TargetPort.String(), t.own[i].Port)
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.TargetPortMismatch,
		Cause:    fmt.Sprintf("port %d of Service %s does not lead to port %d, where the webhook server listens", port.Port, t.name, s.policy.Port),
		Evidence: evidence,
		Fix:      fmt.Sprintf("set the Service's targetPort to %d, or change the server's port", s.policy.Port),
	}
}

// prove calls through the routes, by itself and by the canary.
func (s *step) prove(t *target, o *opening, routes []route) {
	const stage = diagnosis.StageService
	if t.service.Ownership.User == gate.Pinned {
		if !o.serving {
			s.add(stage, Brief, gate.PinnedFinding(t.service.Service))
			return
		}
		s.add(stage, Advice, gate.PinnedFinding(t.service.Service))
	}
	if shared := sharedPort(t); shared != nil && !o.serving && t.service.Ownership.User == gate.Unset {
		s.add(stage, Brief, shared)
		return
	}
	if !routes[0].listed {
		s.add(stage, Unproved, s.notListed(t))
	}
	effect := Unproved
	if s.canary(t, o, routes) {
		effect = Advice
	}
	for _, route := range routes {
		s.callService(t, o, route, effect)
	}
}
