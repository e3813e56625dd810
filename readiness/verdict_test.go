package readiness_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
)

// breakableTLS fails every handshake while broken is true.
func breakableTLS(broken *atomic.Bool) func(*webhook.Options) {
	return func(options *webhook.Options) {
		options.TLSOpts = append(options.TLSOpts, func(config *tls.Config) {
			config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
				if broken.Load() {
					return nil, errors.New("broken")
				}
				return nil, nil
			}
		})
	}
}

func (o *operator) setPublishing(ctx context.Context, value bool) {
	GinkgoHelper()
	apply := applycorev1.Service(o.service.Name, o.Namespace).WithSpec(applycorev1.ServiceSpec().WithPublishNotReadyAddresses(value))
	Expect(env.Client.Patch(ctx, o.service.DeepCopy(), client.RawPatch(types.ApplyPatchType, must(json.Marshal(apply))), client.FieldOwner("user"))).To(Succeed())
}

func (o *operator) issue(ca *testcert.Pair, spec testcert.Spec) {
	GinkgoHelper()
	if spec.Names == nil {
		spec.Names = []string{o.service.Name + "." + o.Namespace + ".svc"}
	}
	pair := ca.Issue(spec)
	Expect(o.SetCertificate(envtest.Certificate{CertPEM: pair.CertPEM, KeyPEM: pair.KeyPEM})).To(Succeed())
}

var _ = Describe("The verdict", func() {
	It("is Ready once every stage has passed", func(ctx context.Context) {
		o := newOperator().install(ctx)
		p := o.start(ctx, longWait)
		p.waitReady()
		Expect(o.call(ctx)).To(Succeed())
		Eventually(p.status).Should(HaveField("Stages", HaveEach(HaveField("Outcome", readiness.OutcomePassed))))
		Expect(p.calls.Load()).To(BeEquivalentTo(1), "the handler must get no made-up review")
		Eventually(ctx, o.events).Should(ConsistOf(HaveField("Reason", "WebhooksReady")))
	})

	Context("blocks until it is fixed", func() {
		expectBlocked := func(p *pod, stage diagnosis.Stage, cause OmegaMatcher, fix func()) {
			GinkgoHelper()
			Eventually(p.status).Should(haveStage(stage, readiness.OutcomeBlocked, cause))
			Consistently(p.Ready).Should(BeFalse())
			Expect(p.server.Load().Check(nil)).To(cause)
			fix()
			p.waitReady()
			Eventually(p.status).Should(haveNoFindings())
		}

		It("a missing certificate", func(ctx context.Context) {
			o := newOperator().install(ctx)
			Expect(o.SetCertificate(envtest.Certificate{})).To(Succeed())
			expectBlocked(o.start(ctx, notFresh), diagnosis.StageCertificate, finding(diagnosis.CertificateMissing, o.CertDir), func() {
				Expect(o.SetCertificate(o.Certificate)).To(Succeed())
			})
		})

		It("a listener that does not accept TLS", func(ctx context.Context) {
			var broken atomic.Bool
			broken.Store(true)
			p := (&pod{options: notFresh, adjust: breakableTLS(&broken)}).start(ctx, newOperator().install(ctx))
			expectBlocked(p, diagnosis.StageListener, finding(diagnosis.ListenerDown), func() { broken.Store(false) })
		})

		It("a certificate that no caBundle trusts, and names the designs that stall", func(ctx context.Context) {
			o := newOperator().install(ctx)
			Expect(o.SetCABundle(ctx, o.NewCertificate().CAPEM)).To(Succeed())
			cause := finding(diagnosis.UnknownAuthority, o.configuration.Name, "post-install hook", "only by the leader", "WEBHOOKREADY_PROOF")
			expectBlocked(o.start(ctx, notFresh), diagnosis.StageTrust, cause, func() {
				Expect(o.isOpen(ctx)).To(BeFalse())
				Expect(o.SetCABundle(ctx, o.Certificate.CAPEM)).To(Succeed())
			})
		})
	})

	Context("when another stage fails", func() {
		var o *operator
		cannotCall := finding(diagnosis.APIServerCannotCall, "no route to host")
		BeforeEach(func(ctx context.Context) {
			o = newOperator().install(ctx)
			o.APIServerPath.SetFault(envtest.NoRoute)
		})

		It("delays a fresh install for long, and a restart only briefly", func(ctx context.Context) {
			p := o.start(ctx, shortWait)
			Eventually(p.status).Should(haveStage(diagnosis.StageAPIServer, readiness.OutcomeDelayed, cannotCall))
			Consistently(p.Ready).Should(BeFalse())

			Expect(p.Restart(ctx)).To(Succeed())
			Expect(p.waitReady()).To(BeNumerically(">=", shortDelay))
			Expect(p.status()).To(haveStage(diagnosis.StageAPIServer, readiness.OutcomeWarning, cannotCall))
			Eventually(ctx, o.events).Should(haveEvent("WebhooksUnproved", "no route to host"))

			By("withdrawing the warning once the fault is gone")
			o.APIServerPath.SetFault(envtest.NoFault)
			Eventually(p.status).Should(haveNoFindings())
		})

		It("does not take a pod that is younger than its Service for a fresh install", func(ctx context.Context) {
			created := must(o.liveService(ctx)).CreationTimestamp.Time
			Eventually(time.Now).Should(BeTemporally(">", created.Add(2*time.Second)))
			o.start(ctx, readiness.Options{Limits: readiness.Limits{Delay: shortDelay, InstallWindow: time.Second}}).waitReady()
		})

		It("counts the delay from when the last block cleared", func(ctx context.Context) {
			Expect(o.SetCertificate(envtest.Certificate{})).To(Succeed())
			p := o.start(ctx, notFresh)
			Consistently(p.Ready).Should(BeFalse())
			cleared := time.Now()
			Expect(o.SetCertificate(o.Certificate)).To(Succeed())
			p.waitReady()
			Expect(time.Since(cleared)).To(BeNumerically(">=", shortDelay))
		})

		It("blocks under Strict", func(ctx context.Context) {
			options := notFresh
			options.Strict = true
			p := o.start(ctx, options)
			Eventually(p.status).Should(haveStage(diagnosis.StageAPIServer, readiness.OutcomeBlocked, cannotCall))
			Consistently(p.Ready).Should(BeFalse())
			o.APIServerPath.SetFault(envtest.NoFault)
			p.waitReady()
			Expect(o.call(ctx)).To(Succeed())
		})
	})

	It("only delays when some caBundles trust the certificate", func(ctx context.Context) {
		o := newOperator().install(ctx)
		o.editConfiguration(ctx, func(hooks []admissionregistrationv1.ValidatingWebhook) { hooks[0].ClientConfig.CABundle = nil })
		p := o.start(ctx, notFresh)
		Expect(p.waitReady()).To(BeNumerically(">=", shortDelay))
		Expect(p.status()).To(haveStage(diagnosis.StageTrust, readiness.OutcomeWarning, finding(diagnosis.CABundleEmpty, o.configuration.Webhooks[0].Name)))
	})

	Context("delays only briefly, even on a fresh install and under Strict", func() {
		expectBrief := func(ctx context.Context, o *operator, p *pod, stage diagnosis.Stage, cause OmegaMatcher) {
			GinkgoHelper()
			p.options = shortWait
			p.options.Strict = true
			Expect(p.start(ctx, o).waitReady()).To(BeNumerically(">=", shortDelay))
			Expect(p.status()).To(haveStage(stage, readiness.OutcomeWarning, cause))
		}

		It("no entry that refers to the Service", func(ctx context.Context) {
			o := newOperator()
			expectBrief(ctx, o.install(ctx, o.configuration), &pod{}, diagnosis.StageTrust, finding(diagnosis.NoEntries, o.service.Name))
		})

		It("a Service that the user keeps closed", func(ctx context.Context) {
			o := newOperator().install(ctx)
			o.setPublishing(ctx, false)
			before := must(o.liveService(ctx))
			expectBrief(ctx, o, &pod{}, diagnosis.StageService, finding(diagnosis.ServicePinnedClosed))
			Expect(o.liveService(ctx)).To(Equal(before))
		})

		It("a path that is not registered", func(ctx context.Context) {
			p := &pod{register: func(srv *readiness.Server) { srv.Register("/other", denyAll(new(atomic.Int64))) }}
			expectBrief(ctx, newOperator().install(ctx), p, diagnosis.StageHandlers, finding(diagnosis.PathNotRegistered, hookPath, "/other"))
		})
	})

	It("waits for a configuration that the options name as for a stage that fails", func(ctx context.Context) {
		o, options := newOperator(), shortWait
		options.ValidatingConfigurations = []string{o.configuration.Name}
		p := o.install(ctx, o.configuration).start(ctx, options)
		Eventually(p.status).Should(haveStage(diagnosis.StageTrust, readiness.OutcomeDelayed, finding(diagnosis.ConfigurationMissing, o.configuration.Name)))
		Consistently(p.Ready).Should(BeFalse())
		Expect(o.Add(ctx, o.configuration)).To(Succeed())
		p.waitReady()
	})

	It("does not take a certificate without a usable name for a lack of entries", func(ctx context.Context) {
		o := newOperator()
		o.install(ctx, o.configuration).issue(testcert.NewCA(testcert.Spec{}), testcert.Spec{Names: []string{"localhost"}})
		p := o.start(ctx, shortWait)
		Eventually(p.status).Should(haveStage(diagnosis.StageTrust, readiness.OutcomeDelayed, finding(diagnosis.WrongName, "localhost", o.service.Name)))
		Consistently(p.Ready).Should(BeFalse())
	})

	It("only warns of an entry that covers the operator's own pods", func(ctx context.Context) {
		o := newOperator().install(ctx)
		p := o.start(ctx, longWait)
		p.heldBack.Store(true)
		o.editConfiguration(ctx, func(hooks []admissionregistrationv1.ValidatingWebhook) {
			hooks[0].Rules[0].Resources, hooks[0].Rules[0].Operations = []string{"pods"}, []admissionregistrationv1.OperationType{"CREATE"}
		})
		Eventually(p.status).Should(haveStage(diagnosis.StageTrust, readiness.OutcomeWarning, finding(diagnosis.SelfBlockingEntry, "namespaceSelector")))
		p.heldBack.Store(false)
		p.waitReady()
	})

	It("only warns of a foreign pod behind the Service", func(ctx context.Context) {
		o := newOperator().install(ctx)
		foreign := testcert.NewCA(testcert.Spec{}).IssueFor("other.other.svc")
		stranger := (&pod{options: readiness.Options{Proof: readiness.ProofLocal}, adjust: func(options *webhook.Options) {
			options.TLSOpts = append(options.TLSOpts, func(config *tls.Config) {
				config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return foreign.TLS(), nil }
			})
		}}).start(ctx, o)
		stranger.waitReady()
		p := o.start(ctx, longWait)
		p.waitReady()
		Eventually(p.status).Should(haveStage(diagnosis.StageService, readiness.OutcomeWarning,
			finding(diagnosis.ForeignEndpoint, stranger.Name().Name, "other.other.svc")))
	})

	Context("after the first Ready", func() {
		It("reports a lost trust, route and API server, and stays Ready", func(ctx context.Context) {
			o := newOperator().install(ctx)
			p := o.start(ctx, notFresh)
			p.waitReady()
			Expect(o.SetCABundle(ctx, o.NewCertificate().CAPEM)).To(Succeed())
			Eventually(p.status).Should(haveStage(diagnosis.StageTrust, readiness.OutcomeWarning, finding(diagnosis.UnknownAuthority, "keep both")))
			Expect(env.Client.Delete(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.service.Name}})).To(Succeed())
			Eventually(p.status).Should(envtest.HaveReason(diagnosis.ServiceMissing))
			p.SetAPIFault(envtest.Refuse)
			Eventually(p.status).Should(envtest.HaveReason(diagnosis.APIUnavailable))
			Consistently(p.server.Load()).Should(envtest.BeReady())
		})

		It("follows a rotation of the CA that it cannot see, as the stock server does", func(ctx context.Context) {
			o := newOperator().install(ctx)
			p := o.start(ctx, longWait)
			p.waitReady()
			p.SetAPIFault(envtest.Refuse)
			Eventually(p.status).Should(haveStage(diagnosis.StageTrust, readiness.OutcomeWarning, finding(diagnosis.APIUnavailable)))
			next := o.NewCertificate()
			Expect(errors.Join(o.SetCABundle(ctx, next.CAPEM), o.SetCertificate(next))).To(Succeed())
			// The API server may need a moment to load the new bundle, and until then the old pair passes.
			Eventually(func(g Gomega) { g.Consistently(ctx, o.call).WithTimeout(time.Second).Should(Succeed()) }).Should(Succeed())
		})

		It("is unready while the certificate is expired", func(ctx context.Context) {
			o, ca := newOperator().install(ctx), testcert.NewCA(testcert.Spec{})
			Expect(o.SetCABundle(ctx, ca.CertPEM)).To(Succeed())
			o.issue(ca, testcert.Spec{NotAfter: time.Now().Add(6 * time.Second)})
			p := o.start(ctx, longWait)
			p.waitReady()
			Eventually(p.Ready).Should(BeFalse())
			Expect(p.status()).To(haveStage(diagnosis.StageCertificate, readiness.OutcomeBlocked, finding(diagnosis.CertificateExpired)))
			o.issue(ca, testcert.Spec{})
			p.waitReady()
		})

		It("is unready while the listener is dead", func(ctx context.Context) {
			var broken atomic.Bool
			p := (&pod{options: longWait, adjust: breakableTLS(&broken)}).start(ctx, newOperator().install(ctx))
			p.waitReady()
			broken.Store(true)
			Eventually(p.Ready).Should(BeFalse())
			Expect(p.status()).To(haveStage(diagnosis.StageListener, readiness.OutcomeBlocked, finding(diagnosis.ListenerDown)))
			broken.Store(false)
			p.waitReady()
		})
	})
})
