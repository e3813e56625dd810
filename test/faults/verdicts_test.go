package faults_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// report is what a pod must say about a fault.
type report struct {
	stage   diagnosis.Stage
	reason  diagnosis.Reason
	phrases []string
}

func says(stage diagnosis.Stage, reason diagnosis.Reason, phrases ...string) report {
	return report{stage, reason, phrases}
}

type change func(context.Context, *site)

// fault is a change that breaks a working site.
type fault struct {
	shape
	cause change
	report
	// mend defaults to site.restore.
	mend func(context.Context, *pod)
	// inCode means that only a new build of the operator mends it.
	inCode bool
}

func (p *pod) haveLine(prefix string, phrases []string) OmegaMatcher {
	matchers := []OmegaMatcher{HavePrefix(prefix)}
	for _, phrase := range phrases {
		matchers = append(matchers, ContainSubstring(p.site.fillIn(phrase, p.port)))
	}
	return ContainElement(And(matchers...))
}

func (p *pod) expectFinding(ctx context.Context, outcome readiness.Outcome, r report) {
	GinkgoHelper()
	prefix := fmt.Sprintf("%s %s %s: ", r.stage, outcome, r.reason)
	Eventually(ctx, p.findings).Should(p.haveLine(prefix, append([]string{". Fix: "}, r.phrases...)), "want %s%q", prefix, r.phrases)
}

func (p *pod) expectEvent(ctx context.Context, r report) {
	GinkgoHelper()
	Eventually(ctx, p.events).Should(p.haveLine(fmt.Sprintf("Warning %s: ", r.reason), r.phrases), "want the Event %s with %q", r.reason, r.phrases)
}

func (p *pod) expectReport(ctx context.Context, outcome readiness.Outcome, r report) {
	GinkgoHelper()
	p.expectFinding(ctx, outcome, r)
	p.expectEvent(ctx, r)
}

func (p *pod) expectStaysUnready(ctx context.Context) {
	GinkgoHelper()
	Consistently(p.Pod).WithContext(ctx).WithTimeout(max(pastTheLimit-time.Since(p.started), someProbes)).ShouldNot(envtest.BeReady())
	Expect(p.Done()).NotTo(BeClosed(), "the manager exited")
}

func (p *pod) expectStaysReady(ctx context.Context) {
	GinkgoHelper()
	Consistently(ctx, func(g Gomega) {
		g.Expect(p.server).To(envtest.BeReady())
		g.Expect(p.Pod).To(envtest.BeReady())
	}).WithTimeout(someProbes).Should(Succeed())
}

// expectRecovery needs no check for a restart: nothing here restarts a pod.
func (p *pod) expectRecovery(ctx context.Context) {
	GinkgoHelper()
	Eventually(p.Pod).WithContext(ctx).Should(envtest.BeReady())
	Eventually(ctx, p.findings).Should(BeEmpty())
	Eventually(ctx, p.site.call).Should(Succeed())
	p.site.expectServiceReleased(ctx)
}

func (f fault) strike(ctx context.Context, limits readiness.Limits) *pod {
	GinkgoHelper()
	s := install(ctx, f.shape)
	f.cause(ctx, s)
	return s.start(ctx, limits)
}

func (f fault) expectMended(ctx context.Context, p *pod) {
	GinkgoHelper()
	if f.inCode {
		return
	}
	By("recovering once mended")
	if f.mend != nil {
		f.mend(ctx, p)
	} else {
		p.site.restore(ctx)
	}
	p.expectRecovery(ctx)
}

// blocks: unready whatever the time limits, until mended.
func blocks(ctx context.Context, f fault) {
	p := f.strike(ctx, impatient)
	p.expectReport(ctx, readiness.OutcomeBlocked, f.report)
	p.expectStaysUnready(ctx)
	Expect(p.server).To(envtest.HaveReason(f.reason), "/readyz/webhook must give the cause")
	Expect(live(ctx, p.site.service).Spec.PublishNotReadyAddresses).To(BeFalse(), "a blocked pod must not get calls")
	f.expectMended(ctx, p)
}

// delays: unready until mended on a fresh install, and otherwise Ready with a warning after Limits.Delay.
func delays(ctx context.Context, f fault) { f.expectDelay(ctx, impatient, freshInstall) }

// delaysBriefly: as delays, but even a fresh install waits only for Limits.Delay.
func delaysBriefly(ctx context.Context, f fault) { f.expectDelay(ctx, freshInstall, patient) }

// expectDelay runs two sites side by side, to save time.
func (f fault) expectDelay(ctx context.Context, runOut, waitOn readiness.Limits) {
	GinkgoHelper()
	waiting, bounded := f.strike(ctx, waitOn), f.strike(ctx, runOut)

	By("being Ready with a warning when the time is up")
	Eventually(bounded.Pod).WithContext(ctx).Should(envtest.BeReady())
	Expect(time.Since(bounded.started)).To(BeNumerically(">=", delay))
	bounded.expectReport(ctx, readiness.OutcomeWarning, f.report)
	bounded.expectEvent(ctx, report{reason: "WebhooksUnproved"})

	By("staying unready until then")
	waiting.expectReport(ctx, readiness.OutcomeDelayed, f.report)
	Expect(waiting.Pod).NotTo(envtest.BeReady())
	f.expectMended(ctx, waiting)
}

// warns: a pod that was Ready stays so, and the warning goes once the fault does.
func warns(ctx context.Context, f fault) {
	s := install(ctx, f.shape)
	p := s.startReady(ctx)
	p.expectRecovery(ctx)
	f.cause(ctx, s)
	p.expectReport(ctx, readiness.OutcomeWarning, f.report)
	p.expectStaysReady(ctx)
	f.expectMended(ctx, p)
}
