package faults_test

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

const create, update = admissionregistrationv1.Create, admissionregistrationv1.Update

func pathOf(entry string, path *string) change {
	return func(ctx context.Context, s *site) {
		s.editEntry(ctx, entry, func(config *clientConfig) { config.Service.Path = path })
	}
}

func alsoCover(resource string, operations ...admissionregistrationv1.OperationType) change {
	return func(ctx context.Context, s *site) {
		s.editValidating(ctx, validatingEntry, func(entry *validatingWebhook) {
			entry.Rules = append(entry.Rules, covering("", resource, operations...)...)
		})
	}
}

// coverServices returns once the API server refuses writes to the Service.
func coverServices(ctx context.Context, s *site) {
	alsoCover("services", create, update)(ctx, s)
	Eventually(ctx, func() error { return env.Client.Update(ctx, live(ctx, s.service), client.DryRunAll) }).Should(failWith(validatingEntry))
}

var _ = Describe("An entry", func() {
	DescribeTable("delays briefly", delaysBriefly,
		Entry("while its handler is not registered", fault{
			cause:  func(_ context.Context, s *site) { s.program.paths = []string{mutatePath} },
			report: says(diagnosis.StageHandlers, diagnosis.PathNotRegistered, validatingEntry, validatePath, mutatePath),
			mend:   func(_ context.Context, p *pod) { p.register(validatePath) },
		}),
		Entry("while its path is misspelt", fault{
			cause:  pathOf(mutatingEntry, ptr.To("/mutate-v1")),
			report: says(diagnosis.StageHandlers, diagnosis.PathNotRegistered, mutatingEntry, "/mutate-v1", validatePath),
		}),
		Entry("while it has no path", fault{
			cause:  pathOf(validatingEntry, nil),
			report: says(diagnosis.StageHandlers, diagnosis.PathNotRegistered, validatingEntry, "calls /,", validatePath),
		}),
		Entry("while the path of a CRD's conversion is misspelt", fault{
			shape: converting, cause: pathOf(theCRD, ptr.To("/conversion")),
			report: says(diagnosis.StageHandlers, diagnosis.PathNotRegistered, theCRD, "/conversion", convertPath),
		}),
		Entry("while the path of the canary is misspelt", fault{
			cause:  pathOf(canaryEntry, ptr.To("/webhook-ready")),
			report: says(diagnosis.StageHandlers, diagnosis.PathNotRegistered, canaryEntry, "/webhook-ready", "/webhookready"),
		}),
		Entry("while none exists, which is not distrust", fault{
			cause:  func(ctx context.Context, s *site) { s.removeAdmissionEntries(ctx) },
			report: says(diagnosis.StageTrust, diagnosis.NoEntries, theNamespace+"/"+serviceName),
		}),
		Entry("while all refer to the Service in another namespace", fault{
			cause: func(ctx context.Context, s *site) {
				for _, entry := range []string{mutatingEntry, validatingEntry, canaryEntry} {
					s.editEntry(ctx, entry, func(config *clientConfig) { config.Service.Namespace = "system" })
				}
			},
			report: says(diagnosis.StageTrust, diagnosis.NoEntries, theNamespace+"/"+serviceName, "clientConfig.service"),
		}),
	)

	It("is proved although its path ends in a slash, which the API server drops", func(ctx context.Context) {
		s := install(ctx, shape{})
		pathOf(mutatingEntry, ptr.To(mutatePath+"/"))(ctx, s)
		s.start(ctx, patient).expectRecovery(ctx)
	})

	It("is proved by a canary that asks for v1beta1 reviews", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.editValidating(ctx, canaryEntry, func(entry *validatingWebhook) { entry.AdmissionReviewVersions = []string{"v1beta1"} })
		s.program.configure = func(_ *envtest.Container, o *readiness.Options) { o.Proof = readiness.ProofAPIServer }
		s.start(ctx, patient).expectRecovery(ctx)
	})

	It("delays while a CRD that the options name does not exist", func(ctx context.Context) {
		delays(ctx, fault{
			cause: func(_ context.Context, s *site) {
				s.program.paths = append(s.program.paths, convertPath)
				s.program.configure = func(_ *envtest.Container, o *readiness.Options) { o.CRDs = []string{s.crdName()} }
			},
			report: says(diagnosis.StageTrust, diagnosis.ConfigurationMissing, theCRD),
			mend:   func(ctx context.Context, p *pod) { p.site.addCRD(ctx) },
		})
	})

	It("may be a conversion that is turned on only after Ready", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.removeAdmissionEntries(ctx)
		s.program.paths = []string{convertPath}
		p := s.start(ctx, freshInstall).awaitReady(ctx)
		p.expectReport(ctx, readiness.OutcomeWarning, says(diagnosis.StageTrust, diagnosis.NoEntries))
		s.addCRD(ctx)
		Eventually(ctx, p.findings).Should(BeEmpty())
		Eventually(ctx, s.convert).Should(Succeed())
		Expect(p.Pod).To(envtest.BeReady())
	})

	It("only warns when it is a canary whose selectors skip the Service", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.editValidating(ctx, canaryEntry, func(entry *validatingWebhook) {
			entry.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"olm.operatorgroup.uid/1234": ""}}
		})
		s.startReady(ctx).expectReport(ctx, readiness.OutcomeWarning, says(diagnosis.StageAPIServer, diagnosis.CanaryNotSelected, canaryEntry, "OLM"))
	})

	Context("that covers the operator's own pods", func() {
		selfBlocking := says(diagnosis.StageTrust, diagnosis.SelfBlockingEntry, validatingEntry, "namespaceSelector", "NotIn", theNamespace)

		DescribeTable("warns", warns,
			Entry("by name", fault{cause: alsoCover("pods", create), report: selfBlocking}),
			Entry("by their status, without which none gets an address", fault{
				cause: alsoCover("pods/status", update), report: says(diagnosis.StageTrust, diagnosis.SelfBlockingEntry, validatingEntry, "pods/status"),
			}),
			Entry("by wildcards", fault{
				cause: func(ctx context.Context, s *site) {
					edit(ctx, s.mutating, func(c *mutatingConfig) {
						c.Webhooks[0].Rules, c.Webhooks[0].ClientConfig.Service.Path = covering("*", "*", create), ptr.To(validatePath)
					})
				},
				report: says(diagnosis.StageTrust, diagnosis.SelfBlockingEntry, mutatingEntry, "namespaceSelector"),
			}),
		)

		It("does not delay, and does keep the next pod from being created", func(ctx context.Context) {
			s := install(ctx, shape{})
			s.program.before = func(*pod) { alsoCover("pods", create)(ctx, s) }
			p := s.startReady(ctx)
			p.expectReport(ctx, readiness.OutcomeWarning, selfBlocking)
			Expect(p.Delete(ctx)).To(Succeed())
			Expect(s.StartPod(ctx, func(context.Context, envtest.Container) error { return nil }, envtest.PodOptions{})).
				Error().To(failWith(validatingEntry))
		})

		It("draws no warning under failurePolicy Ignore", func(ctx context.Context) {
			warns(ctx, fault{cause: alsoCover("pods", create), report: selfBlocking, mend: func(ctx context.Context, p *pod) {
				p.site.editValidating(ctx, validatingEntry, ignoreFailures)
			}})
		})
	})

	Context("that covers the operator's own Service", func() {
		refused := says(diagnosis.StageService, diagnosis.ServicePatchRefused, validatingEntry, "exclude this Service")

		It("delays until the Service is excluded", func(ctx context.Context) {
			f := fault{cause: coverServices}
			p := f.strike(ctx, freshInstall)
			p.expectReport(ctx, readiness.OutcomeDelayed, refused)
			p.expectStaysUnready(ctx)
			f.expectMended(ctx, p)
		})

		It("does not keep the Service open if it arrives after the opening", func(ctx context.Context) {
			s := install(ctx, shape{})
			s.SetLag(never)
			p := s.start(ctx, patient)
			Eventually(ctx, func() bool { return live(ctx, s.service).Spec.PublishNotReadyAddresses }).Should(BeTrue())
			coverServices(ctx, s)
			s.SetLag(0)
			p.expectRecovery(ctx)
		})

		It("is named when it is another operator's, which is down", func(ctx context.Context) {
			s, other := install(ctx, shape{}), install(ctx, shape{})
			other.editValidating(ctx, validatingEntry, func(entry *validatingWebhook) {
				entry.Name, entry.Rules = "policy.example.com", covering("", "services", update)
				entry.NamespaceSelector.MatchExpressions[0].Values = []string{s.Namespace}
			})
			Eventually(ctx, func() error { return env.Client.Update(ctx, live(ctx, s.service), client.DryRunAll) }).Should(failWith("policy.example.com"))
			p := s.start(ctx, freshInstall)
			p.expectReport(ctx, readiness.OutcomeDelayed, says(diagnosis.StageService, diagnosis.ServicePatchRefused, "policy.example.com"))
			other.startReady(ctx)
			p.expectRecovery(ctx)
		})

		It("lets the pod be Ready when the time is up, which cures it", func(ctx context.Context) {
			p := fault{cause: coverServices}.strike(ctx, readiness.Limits{Delay: 2 * delay, InstallDelay: 2 * delay})
			p.expectEvent(ctx, refused)
			p.expectEvent(ctx, report{reason: "WebhooksUnproved"})
			p.expectRecovery(ctx)
		})
	})

	It("is named when it covers the operator's own EndpointSlices, so that no pod is ever listed", func(ctx context.Context) {
		delays(ctx, fault{
			cause: func(ctx context.Context, s *site) {
				coverServices(ctx, s) // Shows when the API server has the new rules.
				s.editValidating(ctx, validatingEntry, func(entry *validatingWebhook) {
					entry.Rules = slices.Concat(entry.Rules[:1], covering("discovery.k8s.io", "endpointslices", create, update))
				})
				Eventually(ctx, func() error { return env.Client.Update(ctx, live(ctx, s.service), client.DryRunAll) }).Should(Succeed())
			},
			report: says(diagnosis.StageService, diagnosis.NoEndpoints, "does not list pod", validatingEntry),
		})
	})
})

func ignoreFailures(entry *validatingWebhook) {
	entry.FailurePolicy = ptr.To(admissionregistrationv1.Ignore)
}
