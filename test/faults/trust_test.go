package faults_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
)

var (
	converting = shape{conversion: true}
	otherCA    = testcert.NewCA(testcert.Spec{Names: []string{"other CA"}})
)

func everyBundle(bundle []byte) change {
	return func(ctx context.Context, s *site) { Expect(s.SetCABundle(ctx, bundle)).To(Succeed()) }
}

func bundleOf(entry string, bundle []byte) change {
	return func(ctx context.Context, s *site) {
		s.editEntry(ctx, entry, func(config *clientConfig) { config.CABundle = bundle })
	}
}

func certificateFor(name string) change {
	return func(_ context.Context, s *site) { s.mount(s.ca.IssueFor(s.fillIn(name, 0))) }
}

// ownCertificate makes the next pods serve the pair instead of the shared one.
func (s *site) ownCertificate(pair *testcert.Pair) {
	dir := GinkgoT().TempDir()
	Expect(pair.Write(dir)).To(Succeed())
	s.program.configure = func(c *envtest.Container, _ *readiness.Options) { c.Webhook.CertDir = dir }
}

var _ = Describe("Trust", func() {
	const stage = diagnosis.StageTrust

	DescribeTable("blocks", blocks,
		Entry("while every caBundle is empty", fault{
			shape: converting, cause: everyBundle(nil),
			report: says(stage, diagnosis.CABundleEmpty, mutatingEntry, validatingEntry, theCRD, "injector"),
		}),
		Entry("while the caBundle of an operator that only converts is empty", fault{
			shape: converting,
			cause: func(ctx context.Context, s *site) {
				s.removeAdmissionEntries(ctx)
				bundleOf(theCRD, nil)(ctx, s)
			},
			report: says(stage, diagnosis.CABundleEmpty, theCRD, "injector"),
		}),
		Entry("while the caBundles wait for a post-install hook, and says that the install stalls", fault{
			cause:  everyBundle(nil),
			report: says(stage, diagnosis.CABundleEmpty, "post-install hook", "stalls", "inject it earlier", "WEBHOOKREADY_PROOF=local"),
		}),
		Entry("while every caBundle is encoded twice", fault{
			cause:  everyBundle([]byte(base64.StdEncoding.EncodeToString(otherCA.CertPEM))),
			report: says(stage, diagnosis.CABundleInvalid, mutatingEntry, "base64"),
		}),
		Entry("while every caBundle holds another CA", fault{
			cause: everyBundle(otherCA.CertPEM), report: says(stage, diagnosis.UnknownAuthority, mutatingEntry, "other CA", "site CA"),
		}),
		Entry("while the CA in every caBundle is expired", fault{
			cause: func(ctx context.Context, s *site) {
				ca := testcert.NewCA(expired("old CA"))
				s.mount(ca.IssueFor(s.serverName()))
				everyBundle(ca.CertPEM)(ctx, s)
			},
			report: says(stage, diagnosis.CertificateExpired, "old CA", "2020-03-04"),
		}),
		Entry("while the intermediate is expired", fault{
			cause: func(_ context.Context, s *site) {
				intermediate := s.ca.Intermediate(expired("old intermediate"))
				leaf := intermediate.IssueFor(s.serverName())
				s.mountPEM(slices.Concat(leaf.CertPEM, intermediate.CertPEM), leaf.KeyPEM)
			},
			report: says(stage, diagnosis.CertificateExpired, "old intermediate", "2020-03-04"),
		}),
		Entry("while the chain lacks its intermediate", fault{
			cause: func(_ context.Context, s *site) {
				s.mount(s.ca.Intermediate(testcert.Spec{Names: []string{"issuing CA"}}).IssueFor(s.serverName()))
			},
			report: says(stage, diagnosis.UnknownAuthority, "issuing CA", "site CA"),
		}),
		Entry("while the certificate names the Service in another namespace", fault{
			cause:  certificateFor(serviceName + ".system.svc"),
			report: says(stage, diagnosis.WrongName, serviceName+".system.svc", theServerName),
		}),
		Entry("while the certificate names another Service", fault{
			cause:  certificateFor("webhook-service." + theNamespace + ".svc"),
			report: says(stage, diagnosis.WrongName, `webhook-service.`+theNamespace+".svc", theServerName),
		}),
		Entry("while the certificate has only the name with the cluster domain", fault{
			cause:  certificateFor(theServerName + ".cluster.local"),
			report: says(stage, diagnosis.WrongName, theServerName+".cluster.local", "not valid for "+theServerName),
		}),
		Entry("while the certificate names no Service at all", fault{
			cause: certificateFor("localhost"), report: says(stage, diagnosis.WrongName, "localhost", theServerName),
		}),
	)

	DescribeTable("delays", delays,
		Entry("while one CRD has the old CA", fault{
			shape: converting, cause: bundleOf(theCRD, otherCA.CertPEM), report: says(stage, diagnosis.UnknownAuthority, theCRD, "other CA"),
		}),
		Entry("while one CRD has no CA", fault{
			shape: converting, cause: bundleOf(theCRD, nil), report: says(stage, diagnosis.CABundleEmpty, theCRD),
		}),
		Entry("while one admission entry has the old CA", fault{
			cause: bundleOf(mutatingEntry, otherCA.CertPEM), report: says(stage, diagnosis.UnknownAuthority, mutatingEntry, "other CA"),
		}),
		Entry("while the canary alone has no CA", fault{
			cause: bundleOf(canaryEntry, nil), report: says(stage, diagnosis.CABundleEmpty, canaryEntry),
		}),
	)

	DescribeTable("only warns after Ready", warns,
		Entry("when the caBundles change before the files do", fault{
			cause: everyBundle(otherCA.CertPEM), report: says(stage, diagnosis.UnknownAuthority, "other CA", "keep both", "only it writes caBundle"),
			mend: func(_ context.Context, p *pod) { p.site.mount(otherCA.IssueFor(p.site.serverName())) },
		}),
		Entry("when a re-apply empties the caBundles", fault{
			cause: everyBundle(nil), report: says(stage, diagnosis.CABundleEmpty, mutatingEntry, "only it writes caBundle"),
		}),
		Entry("when a re-apply restores a CRD's old caBundle", fault{
			shape: converting, cause: bundleOf(theCRD, otherCA.CertPEM), report: says(stage, diagnosis.UnknownAuthority, theCRD, "only it writes caBundle"),
		}),
	)

	It("is not led to another installation's Service by a certificate that names it", func(ctx context.Context) {
		other := install(ctx, shape{})
		blocks(ctx, fault{
			cause:  func(_ context.Context, s *site) { s.mount(other.ca.IssueFor(other.serverName())) },
			report: says(stage, diagnosis.WrongName, other.serverName(), theServerName),
		})
		Expect(live(ctx, other.service)).To(Equal(other.service))
	})

	It("accepts a wildcard certificate", func(ctx context.Context) {
		s := install(ctx, shape{})
		certificateFor("*."+theNamespace+".svc")(ctx, s)
		s.start(ctx, patient).expectRecovery(ctx)
	})

	It("bounds its Events and log lines while two writers fight over a caBundle", func(ctx context.Context) {
		const rounds = 60
		s := install(ctx, shape{})
		p := s.startReady(ctx)
		p.expectRecovery(ctx)
		for range rounds {
			bundleOf(mutatingEntry, otherCA.CertPEM)(ctx, s)
			Eventually(ctx, p.findings).WithPolling(time.Millisecond).ShouldNot(BeEmpty())
			bundleOf(mutatingEntry, s.ca.CertPEM)(ctx, s)
			Eventually(ctx, p.findings).WithPolling(time.Millisecond).Should(BeEmpty())
		}
		Expect(p.Pod).To(envtest.BeReady())
		Expect(len(must(p.events(ctx)))).To(BeNumerically("<", rounds))
		Expect(bytes.Count(p.log.Contents(), []byte("\n"))).To(BeNumerically("<", rounds))
	})

	It("lets a pod whose caBundles wait for a post-install hook be Ready once the proof is lowered", func(ctx context.Context) {
		GinkgoT().Setenv("WEBHOOKREADY_PROOF", "local")
		s := install(ctx, shape{})
		everyBundle(nil)(ctx, s)
		p := s.startReady(ctx)
		s.restore(ctx)
		p.expectRecovery(ctx)
	})

	It("blocks a replica that made a CA of its own, says that the rollout may stall, and leaves the leader Ready", func(ctx context.Context) {
		s := install(ctx, shape{})
		leader := s.startReady(ctx)
		s.ownCertificate(otherCA.IssueFor(s.serverName()))
		replica := s.start(ctx, impatient)
		replica.expectReport(ctx, readiness.OutcomeBlocked, says(stage, diagnosis.UnknownAuthority, "rollout stalls", "leader", "share one Secret"))
		replica.expectStaysUnready(ctx)
		Expect(leader.Pod).To(envtest.BeReady())
		Eventually(ctx, s.call).Should(Succeed())

		By("adding its CA to the bundles")
		everyBundle(slices.Concat(s.ca.CertPEM, otherCA.CertPEM))(ctx, s)
		replica.expectRecovery(ctx)
	})

	It("blocks the new pod, and not the old, when an upgrade empties the caBundles", func(ctx context.Context) {
		s := install(ctx, shape{})
		old := s.startReady(ctx)
		everyBundle(nil)(ctx, s)
		upgraded := s.start(ctx, impatient)
		upgraded.expectReport(ctx, readiness.OutcomeBlocked, says(stage, diagnosis.CABundleEmpty, "rollout stalls"))
		old.expectReport(ctx, readiness.OutcomeWarning, says(stage, diagnosis.CABundleEmpty))
		upgraded.expectStaysUnready(ctx)
		Expect(old.Pod).To(envtest.BeReady())
		s.restore(ctx)
		upgraded.expectRecovery(ctx)
		old.expectRecovery(ctx)
	})
})
