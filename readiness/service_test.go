package readiness_test

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// startHeldBack returns a pod that has its proof, and is unready for a reason of its own.
func (o *operator) startHeldBack(ctx context.Context, options readiness.Options) *pod {
	GinkgoHelper()
	p := &pod{options: options}
	p.heldBack.Store(true)
	Eventually(p.start(ctx, o).server.Load()).Should(envtest.BeReady())
	return p
}

var notDraining = readiness.Options{Limits: readiness.Limits{DrainMax: time.Nanosecond}}

var _ = Describe("The Service", func() {
	It("is opened for the proof, and then is as it was deployed", func(ctx context.Context) {
		o := newOperator().install(ctx)
		before := must(o.liveService(ctx))
		p := o.startHeldBack(ctx, longWait)
		Expect(o.isOpen(ctx)).To(BeTrue())
		p.heldBack.Store(false)
		Eventually(ctx, o.liveService).Should(And(HaveField("Spec", before.Spec), HaveField("ManagedFields", before.ManagedFields)))
	})

	It("is released at the time limit, and opened again", func(ctx context.Context) {
		o := newOperator().install(ctx)
		o.APIServerPath.SetLag(time.Hour)
		p := o.start(ctx, readiness.Options{Limits: readiness.Limits{Open: time.Second}})
		for _, open := range []bool{true, false, true, false} {
			Eventually(ctx, o.isOpen).Should(Equal(open))
		}
		o.APIServerPath.SetLag(0)
		p.waitReady()
	})

	It("is released by a pod that is stopped before it is Ready", func(ctx context.Context) {
		o := newOperator().install(ctx)
		o.APIServerPath.SetLag(time.Hour)
		p := o.start(ctx, readiness.Options{Limits: readiness.Limits{DrainMin: time.Hour}})
		Eventually(ctx, o.isOpen).Should(BeTrue())
		Expect(p.Delete(ctx)).To(Succeed())
		Expect(p.Err()).To(Succeed())
		Expect(o.isOpen(ctx)).To(BeFalse())
	})

	It("is left alone if the user publishes it, and no call is held", func(ctx context.Context) {
		o := newOperator().install(ctx)
		o.setPublishing(ctx, true)
		before := must(o.liveService(ctx))
		p := o.startHeldBack(ctx, longWait)
		Expect(o.call(ctx)).To(Succeed())
		p.heldBack.Store(false)
		p.waitReady()
		Consistently(ctx, o.liveService).Should(Equal(before))
	})

	It("keeps a value that the user sets while it is open", func(ctx context.Context) {
		o := newOperator().install(ctx)
		p := o.startHeldBack(ctx, longWait)
		o.setPublishing(ctx, true)
		p.heldBack.Store(false)
		Eventually(ctx, o.liveService).Should(HaveField("ManagedFields", Not(ContainElement(HaveField("Manager", "webhookready")))))
		Expect(o.isOpen(ctx)).To(BeTrue())
	})

	It("admits nothing while it is open and the pod is not Ready, and the API server's retry succeeds", func(ctx context.Context) {
		o, options := newOperator().install(ctx), longWait
		options.Limits.CallHold = 100 * time.Millisecond
		p := o.startHeldBack(ctx, options)
		refusedBefore := metricSum("webhookready_held_calls_total", "refused")
		result := make(chan error, 1)
		go func() { result <- o.call(ctx) }()
		Eventually(func() float64 { return metricSum("webhookready_held_calls_total", "refused") }).Should(BeNumerically(">", refusedBefore))
		Expect(p.calls.Load()).To(BeZero())
		p.heldBack.Store(false)
		Eventually(result).Should(Receive(Succeed()))
	})

	It("does not make a caller retry whose entry fails open", func(ctx context.Context) {
		o, options := newOperator(), longWait
		o.configuration.Webhooks[0].FailurePolicy, options.Limits.CallHold = ptr.To(admissionregistrationv1.Ignore), 100*time.Millisecond
		p := o.install(ctx).startHeldBack(ctx, options)
		refusedBefore := metricSum("webhookready_held_calls_total", "refused")
		Expect(o.call(ctx)).To(MatchError("the webhook was not called"))
		Expect(metricSum("webhookready_held_calls_total", "refused")).To(Equal(refusedBefore + 1))
		Expect(p.calls.Load()).To(BeZero())
	})

	It("is released although the release must wait for a webhook to time out", func(ctx context.Context) {
		o := newOperator()
		hook := &o.configuration.Webhooks[0]
		hook.FailurePolicy, hook.Rules[0].Resources = ptr.To(admissionregistrationv1.Ignore), []string{"services"}
		o.install(ctx).APIServerPath.SetLag(time.Hour)
		p := o.start(ctx, readiness.Options{Limits: readiness.Limits{Delay: 3 * time.Second, InstallDelay: 3 * time.Second}})
		p.heldBack.Store(true)
		Eventually(ctx, o.isOpen).Should(BeTrue())
		o.APIServerPath.SetFault(envtest.BlackHole)
		p.heldBack.Store(false)
		p.waitReady()
		Eventually(ctx, o.isOpen).WithTimeout(time.Minute).Should(BeFalse())
	})

	It("is released by replicas that stop together", func(ctx context.Context) {
		o := newOperator().install(ctx)
		pods := []*pod{o.startHeldBack(ctx, notDraining), o.startHeldBack(ctx, notDraining)}
		var deleting errgroup.Group
		for _, p := range pods {
			deleting.Go(func() error { return p.Delete(ctx) })
		}
		Expect(deleting.Wait()).To(Succeed())
		Expect(o.isOpen(ctx)).To(BeFalse())
	})

	It("is not written in a rollout, and a broken peer does not hold the new pod back", func(ctx context.Context) {
		o := newOperator().install(ctx)
		var broken atomic.Bool
		old := (&pod{options: readiness.Options{Proof: readiness.ProofLocal}, adjust: breakableTLS(&broken)}).start(ctx, o)
		old.waitReady()
		broken.Store(true)
		before := must(o.liveService(ctx))
		o.start(ctx, longWait).waitReady()
		Eventually(ctx, o.events).Should(haveEvent("PeerFailed", old.Name().Name))
		Expect(o.liveService(ctx)).To(Equal(before))
	})

	Describe("the canary", func() {
		It("overrules a pod that cannot reach itself", func(ctx context.Context) {
			o := newOperator().install(ctx)
			o.SetHairpin(false)
			p := o.start(ctx, shortWait)
			p.waitReady()
			Eventually(p.status).Should(And(
				haveStage(diagnosis.StageService, readiness.OutcomeWarning, finding(diagnosis.Timeout, "hairpin")),
				haveStage(diagnosis.StageAPIServer, readiness.OutcomePassed)))
		})

		It("is not passed by a dry run that is admitted without the mark", func(ctx context.Context) {
			o := newOperator()
			o.configuration.Webhooks[1].FailurePolicy = ptr.To(admissionregistrationv1.Ignore)
			o.install(ctx).APIServerPath.SetFault(envtest.Refuse)
			p := o.start(ctx, shortWait)
			Eventually(p.status).Should(haveStage(diagnosis.StageAPIServer, readiness.OutcomeDelayed, finding(diagnosis.CanaryUnanswered)))
			o.APIServerPath.SetFault(envtest.NoFault)
			p.waitReady()
		})

		It("only warns if its selectors skip the Service", func(ctx context.Context) {
			o := newOperator()
			o.configuration.Webhooks[1].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"group": "other"}}
			p := o.install(ctx).start(ctx, longWait)
			p.waitReady()
			Expect(p.status()).To(haveStage(diagnosis.StageAPIServer, readiness.OutcomeWarning, finding(diagnosis.CanaryNotSelected)))
		})

		Context("beside another operator's", func() {
			var ours, theirs *operator
			BeforeEach(func(ctx context.Context) {
				ours, theirs = newOperator().install(ctx), newOperator().install(ctx)
				theirs.start(ctx, longWait).waitReady()
				theirs.editConfiguration(ctx, func(hooks []admissionregistrationv1.ValidatingWebhook) { hooks[1].NamespaceSelector = nil })
			})

			It("does not count that one's failure", func(ctx context.Context) {
				theirs.APIServerPath.SetFault(envtest.Refuse)
				p := ours.start(ctx, longWait)
				p.waitReady()
				Eventually(p.status).Should(haveNoFindings())
			})

			It("does not count that one's mark", func(ctx context.Context) {
				ours.APIServerPath.SetFault(envtest.Refuse)
				p := ours.start(ctx, shortWait)
				Eventually(p.status).Should(haveStage(diagnosis.StageAPIServer, readiness.OutcomeDelayed, finding(diagnosis.APIServerCannotCall)))
				Consistently(p.Ready).Should(BeFalse())
			})
		})

		It("is the only proof for a server that demands client certificates", func(ctx context.Context) {
			p := (&pod{options: shortWait, adjust: func(options *webhook.Options) {
				options.TLSOpts = append(options.TLSOpts, func(config *tls.Config) { config.ClientAuth = tls.RequireAnyClientCert })
			}}).start(ctx, newOperator().install(ctx))
			Eventually(p.status).Should(And(
				haveStage(diagnosis.StageListener, readiness.OutcomePassed),
				haveStage(diagnosis.StageAPIServer, readiness.OutcomeDelayed, finding(diagnosis.APIServerCannotCall))))
		})
	})

	It("costs the API server nothing but watches once the pod is Ready", func(ctx context.Context) {
		o := newOperator().install(ctx)
		p := o.start(ctx, longWait)
		p.waitReady()
		// The last polls that were already scheduled run within two seconds.
		Eventually(func(g Gomega) {
			g.Consistently(p.requests.Load, 3*time.Second).Should(Equal(p.requests.Load()))
		}).Should(Succeed())
	})
})
