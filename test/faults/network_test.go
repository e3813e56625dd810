package faults_test

import (
	"context"
	"crypto/tls"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

var withoutCanary = shape{noCanary: true}

func cutOffAPIServer(how envtest.Fault) change {
	return func(_ context.Context, s *site) { s.APIServerPath.SetFault(how) }
}

// behindSidecar is mended by exempting the webhook port.
func behindSidecar(handshake *tls.Config, r report) fault {
	car := &sidecar{handshake: handshake}
	return fault{
		cause:  func(_ context.Context, s *site) { car.inject(s) },
		report: r,
		mend:   func(context.Context, *pod) { car.exempt.Store(true) },
	}
}

var _ = Describe("The network", func() {
	const service, apiServer = diagnosis.StageService, diagnosis.StageAPIServer
	likelyFixes := []string{"9443", "firewall", "hostNetwork", "konnectivity", "NO_PROXY"}
	cannotCall := func(evidence string) report {
		return says(apiServer, diagnosis.APIServerCannotCall, append([]string{evidence}, likelyFixes...)...)
	}
	meshCertificate := []tls.Certificate{*otherCA.IssueFor().TLS()}

	DescribeTable("delays", delays,
		Entry("while the Service's rules have not landed", fault{
			shape: withoutCanary, cause: func(_ context.Context, s *site) { s.SetLag(never) },
			report: says(service, diagnosis.ConnectionRefused, "connection refused", "kube-proxy"),
		}),
		Entry("while connections to the ClusterIP hang", fault{
			shape: withoutCanary, cause: func(_ context.Context, s *site) { s.PodPath.SetFault(envtest.BlackHole) },
			report: says(service, diagnosis.Timeout, "kube-proxy", "NetworkPolicies allow port "+thePort),
		}),
		Entry("while the rules have not landed on the API server's host alone", fault{
			cause: func(_ context.Context, s *site) { s.APIServerPath.SetLag(never) }, report: cannotCall("connection refused"),
		}),
		Entry("while the API server has no route to the pod", fault{
			cause: cutOffAPIServer(envtest.NoRoute), report: cannotCall("no route to host"),
		}),
		Entry("while a firewall drops the API server's calls", fault{
			cause: cutOffAPIServer(envtest.BlackHole), report: cannotCall("failed calling webhook"),
		}),
		Entry("while a dry run is admitted unchecked under failurePolicy Ignore", fault{
			cause: func(ctx context.Context, s *site) {
				s.editValidating(ctx, canaryEntry, ignoreFailures)
				s.APIServerPath.SetFault(envtest.BlackHole)
			},
			report: says(apiServer, diagnosis.CanaryUnanswered, "without the mark", "Ignore", "NetworkPolicies", "9443"),
		}),
		Entry("while a strict sidecar answers the API server",
			behindSidecar(&tls.Config{Certificates: meshCertificate}, says(apiServer, diagnosis.APIServerCannotCall, "not valid for any names", "exempt the webhook port"))),
		Entry("while the API server's handshake finds no common TLS version",
			behindSidecar(&tls.Config{Certificates: meshCertificate, MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11},
				says(apiServer, diagnosis.APIServerCannotCall, "protocol version not supported", "allow TLS 1.2"))),
	)

	It("carries calls to a server that demands TLS 1.3, which this API server speaks", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.program.configure = func(c *envtest.Container, _ *readiness.Options) {
			c.Webhook.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.MinVersion = tls.VersionTLS13 }}
		}
		s.start(ctx, patient).expectRecovery(ctx)
	})

	Context("in which a pod cannot reach itself through the Service", func() {
		It("lets the pod be Ready if the canary passes", func(ctx context.Context) {
			s := install(ctx, shape{})
			s.SetHairpin(false)
			p := s.startReady(ctx)
			Expect(s.call(ctx)).To(Succeed())
			p.expectReport(ctx, readiness.OutcomeWarning, says(service, diagnosis.Timeout, "hairpin", "API server's own call passed"))
			Expect(p.events(ctx)).To(ContainElement(HavePrefix("Normal WebhooksReady")))
		})

		It("delays without the canary", func(ctx context.Context) {
			delays(ctx, fault{
				shape: withoutCanary, cause: func(_ context.Context, s *site) { s.SetHairpin(false) },
				report: says(service, diagnosis.Timeout, "hairpin", "install the canary"),
			})
		})
	})

	Context("with another operator's canary on the same dry run", func() {
		// neighbour returns a site whose canary sees the Services of s too.
		neighbour := func(ctx context.Context, s *site) *site {
			other := install(ctx, shape{})
			other.editValidating(ctx, canaryEntry, func(entry *validatingWebhook) {
				namespaces := &entry.NamespaceSelector.MatchExpressions[0]
				namespaces.Values = append(slices.Clone(namespaces.Values), s.Namespace)
			})
			return other
		}

		It("does not take its mark for a proof", func(ctx context.Context) {
			s := install(ctx, shape{})
			neighbour(ctx, s).startReady(ctx)
			s.editValidating(ctx, canaryEntry, ignoreFailures)
			s.APIServerPath.SetFault(envtest.Refuse)
			p := s.start(ctx, freshInstall)
			p.expectReport(ctx, readiness.OutcomeDelayed, says(apiServer, diagnosis.CanaryUnanswered))
			p.expectStaysUnready(ctx)
			s.restore(ctx)
			p.expectRecovery(ctx)
		})

		It("is not held back by its failure", func(ctx context.Context) {
			s := install(ctx, shape{})
			neighbour(ctx, s) // It has no pod.
			s.start(ctx, patient).expectRecovery(ctx)
		})
	})
})
