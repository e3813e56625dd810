package inspect

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/canary"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

// calls is what the dry runs show about one entry.
type calls struct {
	// proof describes a call that was answered, and failure one that was not.
	proof   string
	failure *diagnosis.Finding
	// With neither, excuse says why, and refusal is set if the dry run itself was refused.
	excuse  string
	refusal *diagnosis.Finding
	advice  *diagnosis.Finding
	// doubtful means that the refusal may come from a broken route, so nothing may be inferred.
	// hung means that it may come from this very entry, so no other can vouch for it.
	doubtful, hung bool
}

func (j judge) callsTo(e entry) calls {
	if call, made := j.canaries[e.id()]; made {
		return canaryCalls(call)
	}
	var result calls
	for _, d := range j.dryRuns {
		switch j.outcome(e, d) {
		case failed:
			return calls{failure: j.cannotCall(e, d)}
		case answered:
			result.proof = fmt.Sprintf("the API server called it for %s", d)
		case denied:
			result.proof = fmt.Sprintf("the API server called it, and it denied %s", d)
		}
	}
	if result.proof != "" {
		return result
	}
	if stopped, found := j.stopped(e); found {
		return stopped
	}
	result.excuse, result.refusal = j.excuse(e)
	return result
}

// stopped finds the gravest sign of a broken route in the dry runs that say nothing of the entry itself.
func (j judge) stopped(e entry) (result calls, found bool) {
	for _, d := range j.dryRuns {
		if j.match(e, d.request) == webhooks.Never {
			continue
		}
		switch {
		case j.routeFailed(e, d):
			return calls{failure: j.cannotCall(e, d)}, true
		case timedOut(d.err):
			result.hung, result.refusal = true, &diagnosis.Finding{
				Reason: diagnosis.Timeout, Cause: fmt.Sprintf("%s got no reply in time", d), Evidence: d.err.Error(),
				Fix: "allow more time than the entry's timeoutSeconds, to see the API server's own error",
			}
		case result.hung:
		case callFailed(d.err) && !refusedConversion(d):
			result.refusal = &diagnosis.Finding{
				Reason: diagnosis.APIServerCannotCall, Cause: fmt.Sprintf("%s failed at another webhook", d), Evidence: d.err.Error(),
				Fix: "mend that webhook first; kubectl webhookready check without a target examines it", Err: d.err,
			}
		case unserved(d.err):
			query, verb := d.query()
			result.refusal = kube.Explain(d.err, query, verb)
		}
	}
	result.doubtful = result.refusal != nil
	return result, result.doubtful
}

// judgeOutsiders reports the failed calls that no entry answers for, since real writes fail there too.
func (j judge) judgeOutsiders(s *sheet) {
	for _, d := range append(j.stoppedCanaries(), j.dryRuns...) {
		answersFor := func(e entry) bool { return j.anyFailure(e) && (j.outcome(e, d) == failed || j.routeFailed(e, d)) }
		if d.manifest || !callFailed(d.err) || refusedConversion(d) || slices.ContainsFunc(j.entries, answersFor) {
			continue
		}
		own := j.allSpeakers(d, func(speaker, e entry) bool { return speaker.Kind == e.Kind && speaker.Owner == e.Owner })
		s.add(severityIf(own, Fault), diagnosis.StageAPIServer, outsider(d.err))
	}
}

// stoppedCanaries returns the canaries' dry runs that failed at another webhook.
func (j judge) stoppedCanaries() (runs []dryRun) {
	services := resource{GroupVersionResource: groupVersionResource(kube.Services), namespaced: true}
	for _, e := range j.entries {
		if call := j.canaries[e.id()]; call.fault != nil && !call.failed() && callFailed(call.fault.Err) {
			patch := request{resource: services, operation: update, namespace: e.Service.Namespace, name: e.Service.Name}
			runs = append(runs, dryRun{request: patch, err: call.fault.Err})
		}
	}
	return runs
}

func outsider(err error) *diagnosis.Finding {
	name := cmp.Or(submatch(failedCalling, err), "the conversion of "+submatch(failedConverting, err))
	return &diagnosis.Finding{
		Reason: diagnosis.APIServerCannotCall, Cause: fmt.Sprintf("a dry run for the target failed at %s, as real writes will", name),
		Evidence: err.Error(), Fix: "correct its clientConfig, or mend its server; kubectl webhookready check without a target examines it", Err: err,
	}
}

func canaryCalls(call canaryCall) calls {
	switch {
	case call.fault == nil && call.pod == "":
		return calls{proof: "the API server called the canary, and its mark came back"}
	case call.fault == nil:
		return calls{proof: "the API server called the canary, and the mark came back from pod " + call.pod}
	case call.failed():
		return calls{failure: call.fault}
	case call.fault.Reason == diagnosis.CanaryNotSelected:
		return calls{excuse: "the canary does not match its Service", advice: call.fault}
	}
	err := call.fault.Err
	return calls{
		excuse: "the canary's dry run did not get through", refusal: call.fault,
		doubtful: timedOut(err) || unserved(err) || callFailed(err), hung: timedOut(err),
	}
}

func (j judge) excuse(e entry) (string, *diagnosis.Finding) {
	if e.FailOpen {
		return "under failurePolicy Ignore the API server hides whether a call failed", nil
	}
	for _, d := range slices.Backward(j.dryRuns) {
		if j.match(e, d.request) == webhooks.Never {
			continue
		}
		query, verb := d.query()
		switch {
		case kube.DeniedByRBAC(d.err):
			return fmt.Sprintf("%s is not allowed", d), kube.Explain(d.err, query, verb)
		case admitted(d.err):
			return fmt.Sprintf("%s passed, but its matchConditions or namespaceSelector may have skipped the call", d), nil
		}
		return fmt.Sprintf("%s ended early: %v", d, d.err), nil
	}
	switch {
	case len(j.options.Manifests) > 0:
		return "none of the manifests matches it", nil
	case j.options.NoProbes:
		return "probes are turned off", nil
	}
	return "it covers no write for which a dry run could be made", nil
}

// cannotCall gives a fault that is the webhook's own its code, and the rest APIServerCannotCall.
func (j judge) cannotCall(e entry, d dryRun) *diagnosis.Finding {
	service := &corev1.Service{}
	if b := j.backends[e.Service]; b != nil && b.service != nil {
		service = b.service
	}
	finding := canary.CannotCall(e.Entry, service, d.err)
	if e.URL != "" {
		finding.Cause = "the API server cannot call " + e.URL
		finding.Fix = "check that the control plane can reach that address, and that the caBundle trusts its certificate"
	}
	switch reason := selfprobe.Classify(d.err.Error()); reason {
	case diagnosis.PathNotFound:
		finding.Reason, finding.Cause, finding.Fix = reason, e.location()+" has no handler", pathFix
	case diagnosis.BadReview:
		finding.Reason, finding.Cause = reason, e.location()+" gives a reply that the API server rejects"
		finding.Fix = "check that the path belongs to this kind of webhook, and correct the handler as the evidence says"
	case diagnosis.CertificateExpired, diagnosis.CertificateNotYetValid:
		finding.Reason, finding.Fix = reason, "renew the certificate, and check the clocks"
	case diagnosis.UnknownAuthority, diagnosis.WrongName:
		finding.Fix = "make the caBundle and the certificate agree; " + finding.Fix
	case diagnosis.ConnectionRefused, diagnosis.Timeout, diagnosis.NoRoute:
		if e.URL == "" {
			finding.Fix = "wait for kube-proxy on the API server's host to catch up, or " + finding.Fix
		}
	case diagnosis.CallFailed:
		if d.madeUp() {
			finding.Fix = "look in the webhook's log; if it fails only on the made-up object, pass a real one with " +
				j.options.spelling().manifests + ". Otherwise " + finding.Fix
		}
	}
	return finding
}
