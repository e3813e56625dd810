package readiness_test

import (
	"context"
	"crypto/tls"
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
)

var _ = Describe("A certificate from GetConfigForClient", func() {
	var (
		l       *laptop
		served  atomic.Pointer[tls.Certificate]
		expired = testcert.NewCA(testcert.Spec{}).Issue(testcert.Spec{NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(-time.Hour)})
	)
	BeforeEach(func() {
		l = newLaptop(GinkgoT())
		served.Store(l.pair.TLS())
		l.webhook.TLSOpts = []func(*tls.Config){func(config *tls.Config) {
			config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
				if certificate := served.Load(); certificate != nil {
					return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{*certificate}}, nil
				}
				return nil, nil
			}
		}}
	})

	It("is not blocked by a stub GetCertificate", func() {
		l.webhook.TLSOpts = append(l.webhook.TLSOpts, func(config *tls.Config) {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errors.New("unused") }
		})
		Eventually(l.start(GinkgoT()).Status).Should(And(envtest.BeReady(), haveNoFindings()))
	})

	It("is not blocked by placeholder files", func() {
		Expect(expired.Write(l.webhook.CertDir)).To(Succeed())
		Eventually(l.start(GinkgoT()).Status).Should(And(envtest.BeReady(), haveNoFindings()))
	})

	It("blocks while it is expired, however good the files are", func() {
		served.Store(expired.TLS())
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.HaveReason(diagnosis.CertificateExpired))
		served.Store(l.pair.TLS())
		Eventually(srv).Should(envtest.BeReady())
	})

	It("is judged by its own chain, if the files have only the same leaf", func(ctx context.Context) {
		root := testcert.NewCA(testcert.Spec{})
		intermediate := root.Intermediate(testcert.Spec{})
		o, p := newOperator().install(ctx), &pod{options: longWait}
		pair := intermediate.IssueFor(o.service.Name + "." + o.Namespace + ".svc")
		whole := must(tls.X509KeyPair(slices.Concat(pair.CertPEM, intermediate.CertPEM), pair.KeyPEM))
		served.Store(&whole)
		Expect(pair.Write(l.webhook.CertDir)).To(Succeed())
		o.editConfiguration(ctx, func(hooks []admissionregistrationv1.ValidatingWebhook) {
			for i := range hooks {
				hooks[i].ClientConfig.CABundle = root.CertPEM
			}
		})
		p.adjust = func(options *webhook.Options) {
			options.CertDir, options.TLSOpts = l.webhook.CertDir, l.webhook.TLSOpts
		}
		p.start(ctx, o).waitReady()
		Expect(o.call(ctx)).To(Succeed())
	})

	It("may be left to the files, which are then waited for", func() {
		served.Store(nil)
		l.webhook.CertDir = GinkgoT().TempDir()
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.HaveReason(diagnosis.CertificateMissing))
		Expect(l.pair.Write(l.webhook.CertDir)).To(Succeed())
		Eventually(srv).Should(envtest.BeReady())
	})
})

var _ = Describe("A GetCertificate that needs a server name", func() {
	It("is given one by entries that are only polled", func(ctx context.Context) {
		o, p := newOperator(), &pod{options: longWait}
		o.allowOnlyGet(&p.options)
		p.adjust = func(options *webhook.Options) {
			dir := options.CertDir
			options.TLSOpts = append(options.TLSOpts, func(config *tls.Config) {
				config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
					if hello.ServerName == "" {
						return nil, errors.New("no server name")
					}
					pair, err := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
					return &pair, err
				}
			})
		}
		p.start(ctx, o.install(ctx)).waitReady()
		Expect(o.call(ctx)).To(Succeed())
	})
})

var _ = Describe("A GetCertificate that refuses unknown names", func() {
	It("is asked without one while no entry is known, as by the stock check", func() {
		l := newLaptop(GinkgoT())
		l.webhook.Host = ""
		l.webhook.TLSOpts = []func(*tls.Config){func(config *tls.Config) {
			config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				if hello.ServerName != "" && hello.ServerName != "hook.system.svc" {
					return nil, errors.New("unknown server name")
				}
				return l.pair.TLS(), nil
			}
		}}
		l.pair = testcert.NewCA(testcert.Spec{}).IssueFor("hook.system.svc")
		Eventually(l.start(GinkgoT()).Status).Should(And(envtest.BeReady(), haveNoFindings()))
	})
})

var _ = Describe("A caBundle that is only polled", func() {
	It("tells when the CA expires", func(ctx context.Context) {
		o, options := newOperator(), longWait
		o.allowOnlyGet(&options)
		o.install(ctx).start(ctx, options).waitReady()
		Expect(metricSum("webhookready_certificate_expiry_seconds", "ca")).To(BeNumerically(">", 0))
	})
})

var _ = Describe("A started server without a certificate, under ENABLE_WEBHOOKS=false", func() {
	It("blocks no stage, and shakes no hands until there is one", func() {
		GinkgoT().Setenv("ENABLE_WEBHOOKS", "false")
		l := newLaptop(GinkgoT())
		l.webhook.CertDir = GinkgoT().TempDir()
		srv := l.start(GinkgoT())
		Eventually(srv.Status).Should(haveStage(diagnosis.StageCertificate, readiness.OutcomeWarning, finding(diagnosis.CertificateMissing)))
		Expect(srv.Check(nil)).To(Succeed())
		Consistently(srv.Status).Should(haveStage(diagnosis.StageListener, readiness.OutcomeWarning, finding(diagnosis.Pending, "a usable certificate")))

		Expect(l.pair.Write(l.webhook.CertDir)).To(Succeed())
		Eventually(srv.Status).Should(haveNoFindings())
	})
})
