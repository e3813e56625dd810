package proof

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/webhooks"
)

const (
	// listenerPeriod is how often a Ready pod checks its listener.
	listenerPeriod = 10 * time.Second
	// deadAfter failures in a row make a Ready pod unready: one may be a busy moment.
	deadAfter = 3
)

func (s *step) certificate() {
	const stage = diagnosis.StageCertificate
	state := s.seen.Certificate
	effect := Block
	if state.Fault != nil && state.Fault.Reason == diagnosis.CertificateExpired {
		effect = Fatal
	}
	s.add(stage, effect, state.Fault)
	for _, warning := range state.Warnings {
		s.add(stage, Advice, warning)
	}
	for _, certificate := range state.Chain {
		s.before(certificate.NotBefore)
		s.before(certificate.NotAfter.Add(time.Millisecond))
	}
}

func (s *step) listener(scope scope) {
	const stage = diagnosis.StageListener
	attempt := Attempt{Task: s.listenTask(scope), Entry: s.listenEntry(scope)}
	if r := s.records[attempt.Task]; r != nil && r.passed {
		s.mutualTLS = r.MutualTLS
	}
	// With webhooks switched off, a pod is Ready even if it has never listened or had a certificate.
	switch {
	case s.seen.NotListening != nil:
		s.add(stage, Block, s.seen.NotListening)
	case s.wasReady() && s.seen.leaf() != nil:
		s.recheckListener(attempt)
	case s.seen.Certificate.Fault != nil && !s.seen.Unwatched:
		s.add(stage, Block, pending("a usable certificate"))
	case attempt.Bound && s.onLoopback() && !s.policy.Forwarded && len(scope.targets) > 0:
		s.add(stage, Block, s.loopbackFinding("callers of Service "+scope.targets[0].name.String()+" dial the pod's IP"))
	default:
		r := s.try(attempt, false)
		if r.passed {
			s.start(attempt, r, lastRetry, 1)
		}
		finding := s.failure(r, pending("the listener on "+attempt.Address))
		if finding != nil && finding == r.Fault && looksLikeLag(finding) && !attempt.Bound && s.onLoopback() {
			finding = s.loopbackFinding(finding.Evidence)
		}
		s.add(stage, Block, listenerFinding(attempt.Address, finding))
	}
}

func (s *step) recheckListener(attempt Attempt) {
	r, period := s.track(attempt.Task), listenerPeriod
	if r.failures > 0 {
		period = lastRetry
	}
	s.start(attempt, r, period, 1)
	s.plan.Tried[diagnosis.StageListener] = true
	if r.failures >= deadAfter {
		effect := Fatal
		if r.Fault.Reason == diagnosis.WrongCertificate {
			effect = Advice
		}
		s.add(diagnosis.StageListener, effect, listenerFinding(attempt.Address, r.Fault))
	}
}

// listenTask dials the pod's IP, as callers do. Once Ready it dials the bound
// address, so that no change to the network can make all replicas unready.
func (s *step) listenTask(scope scope) Task {
	port := strconv.Itoa(int(s.policy.Port))
	if len(scope.ownIPs) == 0 || s.wasReady() {
		return Task{Kind: Listen, Address: net.JoinHostPort(s.policy.Host, port), Bound: true}
	}
	ip := scope.ownIPs[max(slices.Index(scope.ownIPs, s.policy.Host), 0)]
	return Task{Kind: Listen, Address: net.JoinHostPort(ip, port)}
}

// listenEntry keeps to the name that the listener last answered, unless callers
// have left it for another: a user's certificate function may know no other.
func (s *step) listenEntry(scope scope) webhooks.Entry {
	stillCalled := func(entry webhooks.Entry) bool { return entry.Service == s.answeredEntry.Service }
	if len(scope.entries) == 0 || slices.ContainsFunc(scope.entries, stillCalled) {
		return s.answeredEntry
	}
	return scope.entries[0]
}

func (s *step) onLoopback() bool {
	return s.policy.Host == "localhost" || net.ParseIP(s.policy.Host).IsLoopback()
}

func (s *step) loopbackFinding(evidence string) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.ListenerLoopback,
		Cause:    fmt.Sprintf("the webhook server is bound to %s, which nothing outside the pod can reach", s.policy.Host),
		Evidence: evidence,
		Fix:      "leave webhook.Options.Host empty to bind all addresses; if the entries use a loopback URL, set WEBHOOKREADY_PROOF=local",
	}
}

// listenerFinding says what a failed handshake with our own port means.
func listenerFinding(address string, failure *diagnosis.Finding) *diagnosis.Finding {
	if failure == nil || slices.Contains([]diagnosis.Reason{diagnosis.Pending, diagnosis.WrongCertificate, diagnosis.ListenerLoopback}, failure.Reason) {
		return failure
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ListenerDown,
		Cause:    fmt.Sprintf("the webhook server does not accept TLS on %s", address),
		Evidence: failure.Evidence,
		Fix:      "check webhook.Options.Host and TLSOpts, and look for TLS handshake errors in the log",
		Err:      failure.Err,
	}
}
