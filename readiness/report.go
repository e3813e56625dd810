package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/selfprobe"
)

// Reasons of the Events that are not findings.
const (
	eventReady    = "WebhooksReady"
	eventUnproved = "WebhooksUnproved"
	eventResolved = "WebhooksStagePassed"
)

const (
	// A fault that flaps gets reportBurst lines and Events, then one a minute.
	reportBurst = 50
	reportRate  = 1.0 / 60
	// maxRemembered bounds the findings remembered for one stage.
	maxRemembered = 100
	// blip is how long a Ready pod keeps silent about its own access to the API
	// server, which every restart of that takes away for a moment.
	blip        = 10 * time.Second
	maxLogValue = 2048
)

// reporter tells of each change once: in the log, as an Event and in the metrics.
type reporter struct {
	log    logr.Logger
	gauges gauges
	// events is nil where the proof makes no API call.
	events *eventSink
	budget flowcontrol.PassiveRateLimiter

	// told has what was said of each stage since it last passed.
	told      map[diagnosis.Stage][]topic
	outcomes  map[diagnosis.Stage]Outcome
	toldReady bool
	// lockedOutSince times each loss of access on its own: an API server that
	// comes back from an outage forbids everything until it has read its RBAC.
	lockedOutSince map[topic]time.Time
}

func newReporter(log logr.Logger, port int) *reporter {
	return &reporter{
		log: log, gauges: gauges{port: strconv.Itoa(port)},
		budget: flowcontrol.NewTokenBucketPassiveRateLimiter(reportRate, reportBurst),
		told:   map[diagnosis.Stage][]topic{}, outcomes: map[diagnosis.Stage]Outcome{},
	}
}

func (r *reporter) close() { r.gauges.remove() }

// withOther lists the findings of no stage as those of a stage without a name.
func withOther(status Status) []StageResult {
	other := StageResult{Outcome: OutcomePassed, Findings: status.Other}
	if len(status.Other) > 0 {
		other.Outcome = OutcomeWarning
	}
	return append(slices.Clip(status.Stages), other)
}

func (r *reporter) update(status Status, plan proof.Plan, now time.Time) {
	r.gauges.update(status)
	r.lockedOutSince = lockouts(r.lockedOutSince, status, now)
	for _, result := range withOther(status) {
		for _, finding := range result.Findings {
			key := topicOf(finding)
			since, lockedOut := r.lockedOutSince[key]
			if mayBeBlip := lockedOut && r.toldReady && now.Sub(since) < blip; !mayBeBlip {
				r.tellFinding(result, finding, key)
			}
		}
		if len(result.Findings) == 0 && result.Outcome != r.outcomes[result.Stage] {
			r.tellPassed(result)
		}
		r.outcomes[result.Stage] = result.Outcome
	}
	if plan.WasReady && !r.toldReady {
		r.toldReady = true
		r.tellReady(status, plan)
	}
}

// topic is what makes a finding news. Evidence varies from try to try, so only its kind counts.
type topic struct {
	reason, evidence diagnosis.Reason
	cause            string
}

func topicOf(finding *diagnosis.Finding) topic {
	if finding.Reason == diagnosis.APIUnavailable {
		return topic{reason: finding.Reason} // One outage fails every watch.
	}
	return topic{reason: finding.Reason, evidence: selfprobe.Classify(finding.Evidence), cause: finding.Cause}
}

// lockouts returns when each present loss of access began.
func lockouts(before map[topic]time.Time, status Status, now time.Time) map[topic]time.Time {
	since := map[topic]time.Time{}
	for _, finding := range status.Findings() {
		if finding.Reason == diagnosis.APIUnavailable || finding.Reason == diagnosis.PermissionDenied {
			key := topicOf(finding)
			since[key] = cmp.Or(before[key], now)
		}
	}
	return since
}

func (r *reporter) tellFinding(result StageResult, finding *diagnosis.Finding, key topic) {
	told := r.told[result.Stage]
	if finding.Reason == diagnosis.Pending || slices.Contains(told, key) || !r.budget.TryAccept() {
		return
	}
	r.told[result.Stage] = append(told[max(len(told)-maxRemembered, 0):], key)
	r.log.Info("Webhook readiness has a finding", "stage", result.Stage, "outcome", result.Outcome, "reason", finding.Reason,
		"cause", plaintext.Line(finding.Cause, maxLogValue), "evidence", plaintext.Line(finding.Evidence, maxLogValue),
		"fix", plaintext.Line(finding.Fix, maxLogValue))
	message := strings.TrimPrefix(finding.Error(), string(finding.Reason)+": ")
	if result.Stage != "" {
		message = fmt.Sprintf("Stage %s (%s): %s", result.Stage, result.Outcome, message)
	}
	r.events.send(corev1.EventTypeWarning, string(finding.Reason), message)
}

func (r *reporter) tellPassed(result StageResult) {
	failed := len(r.told[result.Stage]) > 0
	delete(r.told, result.Stage)
	switch {
	case result.Outcome != OutcomePassed || result.Stage == "":
	case !failed:
		r.log.V(1).Info("Webhook readiness stage passed", "stage", result.Stage)
	case r.budget.TryAccept():
		r.log.Info("Webhook readiness stage passed", "stage", result.Stage)
		r.events.send(corev1.EventTypeNormal, eventResolved, fmt.Sprintf("Stage %s passes now", result.Stage))
	}
}

func (r *reporter) tellReady(status Status, plan proof.Plan) {
	var passed []string
	for _, result := range status.Stages {
		if result.Outcome == OutcomePassed {
			passed = append(passed, string(result.Stage))
		}
	}
	if i := slices.IndexFunc(plan.Faults, func(fault proof.Fault) bool { return fault.Effect > proof.Advice }); i >= 0 {
		fault := plan.Faults[i]
		r.log.Info("Ready, but the webhooks are not proved callable", "stage", fault.Stage, "finding", fault.Finding.Error())
		r.events.send(corev1.EventTypeWarning, eventUnproved,
			fmt.Sprintf("Ready after the time limit, although stage %s has not passed. %s", fault.Stage, fault.Finding))
		return
	}
	r.log.Info("Webhooks are ready", "passed", passed)
	r.events.send(corev1.EventTypeNormal, eventReady, "Ready; these stages passed: "+strings.Join(passed, ", "))
}
