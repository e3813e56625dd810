package proof

import (
	"fmt"
	"slices"
	"strings"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxGreetings keeps a Service with very many pods from making each dial all the others.
const maxGreetings = 16

const narrowSelector = "narrow the Service's selector to this operator's pods"

func isServing(endpoint webhooks.Endpoint) bool { return endpoint.Serving }

func peerNames(t *target, wanted func(webhooks.Endpoint) bool) []string {
	var names []string
	for _, peer := range t.peers {
		if wanted(peer) {
			names = append(names, peer.String())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// servingEndpoints changes whenever a call could reach somebody else.
func servingEndpoints(t *target) string {
	return fmt.Sprint(slices.ContainsFunc(t.own, isServing), strings.Join(peerNames(t, isServing), " "))
}

// sharedPort finds a working route on another port, to which opening the Service
// would add a pod that is not Ready.
func sharedPort(t *target) *diagnosis.Finding {
	for _, other := range t.bystanders {
		wouldJoin := func(e webhooks.Endpoint) bool { return e.PortName == other.PortName && (!e.Serving || e.Terminating) }
		if other.Serving && (slices.ContainsFunc(t.own, wouldJoin) || slices.ContainsFunc(t.bystanders, wouldJoin)) {
			return &diagnosis.Finding{
				Reason:   diagnosis.ForeignEndpoint,
				Cause:    fmt.Sprintf("Service %s cannot be opened for the proof, since calls to its port %q would then reach unready pods", t.name, other.PortName),
				Evidence: fmt.Sprintf("%s serves that port, but not the webhooks", other),
				Fix:      "none if that pod is being replaced; otherwise give the webhooks a Service of their own, or " + narrowSelector,
			}
		}
	}
	return nil
}

// greetPeers reports whether opening the Service would send calls only to pods
// that listen. It also finds the pods that do not belong there.
func (s *step) greetPeers(t *target, route route) bool {
	settled, greeted := true, 0
	for _, peer := range t.peers {
		if peer.Terminating {
			settled = false
		}
		if peer.Terminating || peer.PortName != route.port.Name || greeted == maxGreetings {
			continue
		}
		greeted++
		task := Task{Kind: Greet, Address: peer.Address(), Owner: peer.PodUID}
		s.track(task).rouse(fmt.Sprint(peer.Serving))
		r := s.try(Attempt{Task: task, Entry: route.entry}, false)
		settled = settled && r.passed
		// Only a refusal counts: a policy may well drop calls between pods.
		if peer.Serving && r.Fault != nil && r.Fault.Reason == diagnosis.ConnectionRefused && r.began.Sub(r.firstTry) >= s.patience() {
			s.add(diagnosis.StageService, Advice, &diagnosis.Finding{
				Reason:   diagnosis.ForeignEndpoint,
				Cause:    fmt.Sprintf("%s is Ready behind Service %s but does not listen on port %d, so the calls that reach it fail", peer, t.name, peer.Port),
				Evidence: r.Fault.Evidence,
				Fix:      narrowSelector,
			})
		}
		if len(r.Chain) > 0 && r.Chain[0].VerifyHostname(webhooks.ServerName(t.name)) != nil {
			s.add(diagnosis.StageService, Advice, &diagnosis.Finding{
				Reason:   diagnosis.ForeignEndpoint,
				Cause:    fmt.Sprintf("%s is behind Service %s but has no certificate for it, so the calls that reach it fail", peer, t.name),
				Evidence: "its certificate is valid for " + plaintext.List(r.Chain[0].DNSNames),
				Fix:      narrowSelector,
			})
			// It may be one of ours, and get a new certificate.
			if !s.before(r.began.Add(lastReadyRetry)) {
				s.void(r)
			}
		}
	}
	return settled
}
