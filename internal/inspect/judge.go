package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

// judge turns an observation into a report. It is pure.
type judge struct {
	*observation
	options Options
	// waiting demands a finished rollout, and a call through every Service.
	waiting bool

	calls map[entryID]calls
	// witnesses has, for each route, the entries that the API server called over it.
	witnesses map[route][]entry
}

func (j judge) report() *Result {
	j.calls, j.witnesses = map[entryID]calls{}, map[route][]entry{}
	for _, e := range j.entries {
		if j.calls[e.id()] = j.callsTo(e); j.calls[e.id()].proof != "" {
			j.witnesses[e.route()] = append(j.witnesses[e.route()], e)
		}
	}
	report := &Result{Version: reportVersion, Target: inert(j.options.Target.String()), Findings: j.generalFindings(), Webhooks: []Webhook{}}
	for _, e := range j.entries {
		report.Webhooks = append(report.Webhooks, j.webhook(e))
	}
	report.Verdict = verdictOf(report.Obstacles())
	return report
}

// sheet collects what is said about one entry.
type sheet struct {
	findings         []Finding
	proved, inferred []string
}

func (s *sheet) add(severity Severity, stage diagnosis.Stage, from *diagnosis.Finding) {
	if from == nil {
		return
	}
	finding := newFinding(severity, stage, from)
	if !slices.ContainsFunc(s.findings, func(f Finding) bool { return f.Cause == finding.Cause }) {
		s.findings = append(s.findings, finding)
	}
}

func (s *sheet) prove(format string, args ...any) {
	s.proved = append(s.proved, inert(fmt.Sprintf(format, args...)))
}

func (s *sheet) infer(format string, args ...any) {
	s.inferred = append(s.inferred, inert(fmt.Sprintf(format, args...)))
}

func (j judge) generalFindings() []Finding {
	s := sheet{findings: []Finding{}}
	for _, fault := range j.unread {
		s.add(Gap, "", fault)
	}
	switch target := j.options.Target; {
	case j.missing:
		where := ""
		if target.kind == deploymentTarget || target.kind == serviceTarget {
			where = " in namespace " + j.options.Namespace
		}
		s.add(Fault, "", &diagnosis.Finding{
			Reason: diagnosis.TargetMissing, Cause: fmt.Sprintf("%s does not exist%s", target, where),
			Fix: "install it, or correct the name, the namespace or the context",
		})
		return s.findings
	case len(j.entries) == 0 && len(j.unread) == 0 && (target.kind != wholeCluster || j.waiting || len(j.options.Manifests) > 0):
		s.add(Gap, diagnosis.StageTrust, &diagnosis.Finding{
			Reason: diagnosis.NoEntries, Cause: fmt.Sprintf("no webhook entry or CRD conversion belongs to %s, so there is nothing to call", target),
			Fix: "install the webhook configurations; if they exist, name one of them as the target",
		})
	case j.guessed:
		s.add(Gap, diagnosis.StageTrust, &diagnosis.Finding{
			Reason: diagnosis.NoEntries, Cause: fmt.Sprintf("no webhook entry calls a Service that selects the pods of %s", target),
			Evidence: "the entries shown are a guess: their Service is missing, or shares a label or a port with those pods",
			Fix:      "install its webhook configurations, or correct the Service; if the entries shown are right, name their Service as the target",
		})
	}
	for _, fault := range j.unplaced {
		s.add(Gap, diagnosis.StageAPIServer, fault)
	}
	for _, d := range j.dryRuns {
		if d.manifest {
			j.judgeManifest(&s, d)
		}
	}
	j.judgeOutsiders(&s)
	for _, fault := range j.rollouts() {
		s.add(severityIf(j.waiting, Fault), diagnosis.StageService, fault)
	}
	for _, e := range j.entries {
		if b := j.backends[e.Service]; j.waiting && b != nil && b.unlisted != nil {
			// Waiting cures an outage, but not a missing permission.
			unseen := *b.unlisted
			unseen.Cause += ", so a rollout may go unseen"
			s.add(severityIf(unseen.Reason != diagnosis.PermissionDenied, Gap), diagnosis.StageService, &unseen)
		}
	}
	return s.findings
}

// severityIf returns severity if it counts, and Warning otherwise.
func severityIf(counts bool, severity Severity) Severity {
	if counts {
		return severity
	}
	return Warning
}

func (j judge) judgeManifest(s *sheet, d dryRun) {
	failedHere := slices.ContainsFunc(j.entries, func(e entry) bool { return j.outcome(e, d) == failed })
	deniedHere := submatch(deniedBy, d.err) != "" && j.allSpeakers(d, func(speaker, e entry) bool { return speaker.id() == e.id() })
	say := func(severity Severity, reason diagnosis.Reason, happened, fix string) {
		finding := &diagnosis.Finding{Reason: reason, Cause: fmt.Sprintf("%s %s", d, happened), Fix: fix, Err: d.err}
		if d.err != nil {
			finding.Evidence = d.err.Error()
		}
		s.add(severity, diagnosis.StageAPIServer, finding)
	}
	query, verb := d.query()
	switch {
	case failedHere, deniedHere && j.options.ExpectDenied:
	case callFailed(d.err):
		say(Fault, diagnosis.APIServerCannotCall, "failed at a webhook outside the target", "run kubectl webhookready check without a target")
	case admitted(d.err):
		if j.options.ExpectDenied {
			say(Fault, diagnosis.NotDenied, "was admitted, and should have been denied",
				"under failurePolicy Ignore this is how a failed call looks; if the webhook is up, check that it refuses this object")
		}
	case deniedHere:
		say(Warning, diagnosis.ManifestRejected, "was denied, which proves the call", "pass "+j.options.spelling().expectDenied+" if that is meant")
	case timedOut(d.err):
		say(Gap, diagnosis.Timeout, "got no reply in time", "allow more time")
	case kube.DeniedByRBAC(d.err):
		s.add(Gap, diagnosis.StageAPIServer, kube.Explain(d.err, query, verb))
	case apierrors.IsNotFound(d.err) && !fromWebhook(d.err):
		say(Gap, diagnosis.TargetMissing, "needs something that does not exist", "create what the evidence names")
	case apierrors.IsInvalid(d.err), apierrors.IsBadRequest(d.err), apierrors.IsForbidden(d.err), apierrors.IsRequestEntityTooLargeError(d.err), fromWebhook(d.err):
		say(Gap, diagnosis.ManifestRejected, "was refused, but not by a webhook of the target", "correct the manifest")
	default:
		s.add(Gap, diagnosis.StageAPIServer, kube.Explain(d.err, query, verb))
	}
}

func (j judge) webhook(e entry) Webhook {
	s := sheet{findings: []Finding{}, proved: []string{}, inferred: []string{}}
	called, witnesses := j.calls[e.id()], j.witnesses[e.route()]
	if called.proof != "" {
		s.prove("%s", called.proof)
	}
	var pods survey
	if e.URL == "" {
		j.judgeService(&s, e)
		pods = j.judgePods(&s, e)
	}
	if called.failure != nil {
		failure := *called.failure
		if verdictOf(s.findings) == NotCallable {
			failure.Fix = "mend the other faults first; this probably follows from them"
		}
		s.add(Fault, diagnosis.StageAPIServer, &failure)
	}
	s.add(Warning, diagnosis.StageAPIServer, called.advice)

	var basis Basis
	if verdictOf(s.findings) == Callable {
		basis = j.settle(&s, e, called, witnesses, pods)
	}
	for _, blind := range pods.blind {
		s.add(Warning, diagnosis.StageListener, blind)
	}
	order := []Severity{Fault, Gap, Warning}
	slices.SortStableFunc(s.findings, func(a, b Finding) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
	return Webhook{
		Kind: e.Kind, Owner: inert(e.Owner), Name: inert(e.Name), URL: inert(e.location()), FailOpen: e.FailOpen,
		Verdict: verdictOf(s.findings), Basis: basis, Proved: s.proved, Inferred: s.inferred, Findings: s.findings,
	}
}

// settle says what an entry without faults rests on, or adds the gap that leaves it open.
func (j judge) settle(s *sheet, e entry, called calls, witnesses []entry, pods survey) Basis {
	sameBundle := slices.ContainsFunc(witnesses, func(witness entry) bool { return bytes.Equal(witness.CABundle, e.CABundle) })
	var basis Basis
	switch {
	case called.proof != "":
		if pods.trusted < pods.total && pods.total > 1 {
			s.infer("that all %d endpoints serve a trusted certificate: %d could be examined", pods.total, pods.trusted)
		}
		return Proved
	case !called.hung && len(witnesses) > 0 && (sameBundle || pods.trusted > 0):
		s.infer("that the API server can call this entry: it called %s at the same address", witnesses[0])
		basis = RouteProved
	case !called.doubtful && pods.total > 0 && pods.trusted == pods.total && pods.reached == pods.total && (!j.waiting || j.options.AcceptInferred):
		s.infer("that the Service forwards the API server's calls, since %s", called.excuse)
		basis = Inferred
	default:
		s.add(Gap, diagnosis.StageAPIServer, j.notProved(e, called))
		return ""
	}
	if e.URL == "" && pods.served < pods.total {
		s.infer("that %s has a handler", e.Path)
	}
	return basis
}

func (j judge) notProved(e entry, called calls) *diagnosis.Finding {
	if called.refusal != nil {
		return called.refusal
	}
	option := j.options.spelling()
	fix := "pass a manifest that the entry matches with " + option.manifests
	if e.FailOpen {
		fix = "pass a manifest that the webhook refuses with " + option.manifests + " and " + option.expectDenied
	}
	if j.waiting && e.URL == "" {
		fix += ", or add the canary entry"
		if !j.options.AcceptInferred {
			fix += ", or settle for less with " + option.acceptInferred
		}
	}
	return &diagnosis.Finding{
		Reason: diagnosis.NotProved, Cause: fmt.Sprintf("no call through the API server to %s could be seen", e),
		Evidence: cmp.Or(called.excuse, "no dry run reached it"), Fix: fix,
	}
}
