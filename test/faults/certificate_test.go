package faults_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
)

var longAgo = time.Date(2020, time.March, 4, 0, 0, 0, 0, time.UTC)

func expired(name string) testcert.Spec {
	return testcert.Spec{Names: []string{name}, NotBefore: longAgo.AddDate(-1, 0, 0), NotAfter: longAgo}
}

func noFiles(_ context.Context, s *site) { s.mountPEM(nil, nil) }

func foreignKey(_ context.Context, s *site) {
	s.mountPEM(s.ca.IssueFor(s.serverName()).CertPEM, s.ca.IssueFor(s.serverName()).KeyPEM)
}

func garbageCertificate(_ context.Context, s *site) {
	s.mountPEM([]byte("placeholder"), s.ca.IssueFor(s.serverName()).KeyPEM)
}

var _ = Describe("The certificate", func() {
	const stage = diagnosis.StageCertificate

	DescribeTable("blocks", blocks,
		Entry("while its directory is empty", fault{
			cause: noFiles, report: says(stage, diagnosis.CertificateMissing, theCertDir+"/tls.crt"),
		}),
		Entry("while its directory does not exist", fault{
			cause: func(_ context.Context, s *site) {
				s.program.configure = func(c *envtest.Container, _ *readiness.Options) { c.Webhook.CertDir += "/late/certs" }
			},
			report: says(stage, diagnosis.CertificateMissing, theCertDir+"/late/certs/tls.crt"),
			mend: func(_ context.Context, p *pod) {
				dir := filepath.Join(p.site.CertDir, "late", "certs")
				Expect(os.MkdirAll(dir, 0o700)).To(Succeed())
				Expect(p.site.ca.IssueFor(p.site.serverName()).Write(dir)).To(Succeed())
			},
		}),
		Entry("while only the key is missing", fault{
			cause:  func(_ context.Context, s *site) { s.mountPEM(s.ca.IssueFor(s.serverName()).CertPEM, nil) },
			report: says(stage, diagnosis.CertificateMissing, theCertDir+"/tls.key"),
		}),
		Entry("while the Secret holds blank placeholders", fault{
			cause:  func(_ context.Context, s *site) { s.mountPEM([]byte("\n"), []byte("\n")) },
			report: says(stage, diagnosis.CertificateMissing, theCertDir+"/tls.crt", "empty"),
		}),
		Entry("while the file is not PEM", fault{
			cause: garbageCertificate, report: says(stage, diagnosis.CertificateInvalid, theCertDir+"/tls.crt", "PEM"),
		}),
		Entry("while the key is from another pair", fault{
			cause: foreignKey, report: says(stage, diagnosis.KeyMismatch, "tls.key", "tls.crt", "does not match"),
		}),
		Entry("while the CA stands before the leaf", fault{
			cause: func(_ context.Context, s *site) {
				leaf := s.ca.IssueFor(s.serverName())
				s.mountPEM(slices.Concat(s.ca.CertPEM, leaf.CertPEM), leaf.KeyPEM)
			},
			report: says(stage, diagnosis.KeyMismatch, "site CA", "leaf first"),
		}),
		Entry("while it is expired", fault{
			cause:  func(_ context.Context, s *site) { s.mount(s.ca.Issue(expired(s.serverName()))) },
			report: says(stage, diagnosis.CertificateExpired, theServerName, "2020-03-04"),
		}),
		Entry("while it is not valid yet", fault{
			cause: func(_ context.Context, s *site) {
				s.mount(s.ca.Issue(testcert.Spec{Names: []string{s.serverName()}, NotBefore: time.Now().Add(time.Hour)}))
			},
			report: says(stage, diagnosis.CertificateNotYetValid, theServerName, "clock"),
		}),
	)

	DescribeTable("keeps the last good pair and warns", func(ctx context.Context, cause change, r report) {
		warns(ctx, fault{cause: cause, report: r, mend: func(ctx context.Context, p *pod) {
			p.site.reconnect()
			Eventually(ctx, p.site.call).Should(Succeed())
			p.site.restore(ctx)
		}})
	},
		Entry("when a reload has the key of another pair", foreignKey, says(stage, diagnosis.KeyMismatch, "tls.key", "tls.crt")),
		Entry("when a reload is not PEM", garbageCertificate, says(stage, diagnosis.CertificateInvalid, "tls.crt")),
		Entry("when the files go", noFiles, says(stage, diagnosis.CertificateMissing, "tls.crt")),
	)

	It("makes a Ready pod unready only while the served one is expired", func(ctx context.Context) {
		early, late := install(ctx, shape{}), install(ctx, shape{})
		end := time.Now().Add(6 * time.Second)
		for _, s := range []*site{early, late} {
			s.mount(s.ca.Issue(testcert.Spec{Names: []string{s.serverName()}, NotAfter: end}))
		}
		renewedEarly, renewedLate := early.startReady(ctx), late.startReady(ctx)
		early.restore(ctx)

		Eventually(ctx, func() *envtest.Pod {
			Expect(renewedEarly.server).To(envtest.BeReady())
			return renewedLate.Pod
		}).ShouldNot(envtest.BeReady())
		Expect(time.Now()).To(BeTemporally(">", end.Truncate(time.Second)))
		renewedLate.expectReport(ctx, readiness.OutcomeBlocked, says(stage, diagnosis.CertificateExpired, theServerName, "renew"))
		renewedEarly.expectStaysReady(ctx)
		early.reconnect()
		renewedEarly.expectRecovery(ctx)

		late.restore(ctx)
		renewedLate.expectRecovery(ctx)
	})
})

// reconnect cuts the API server's pooled connections, so that its next call verifies the certificate.
func (s *site) reconnect() {
	s.APIServerPath.SetFault(envtest.Refuse)
	Eventually(func() error { return s.admit(context.Background()) }).Should(failWith("connection refused"))
	s.APIServerPath.SetFault(envtest.NoFault)
}
