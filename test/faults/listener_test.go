package faults_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"runtime"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// lateServer starts when it is told to.
type lateServer struct {
	webhook.Server
	start <-chan struct{}
}

func (l lateServer) Start(ctx context.Context) error {
	select {
	case <-l.start:
		return l.Server.Start(ctx)
	case <-ctx.Done():
		return nil
	}
}

func serverOptions(set func(*webhook.Options)) change {
	return func(_ context.Context, s *site) {
		s.program.configure = func(c *envtest.Container, _ *readiness.Options) { set(&c.Webhook) }
	}
}

func needTwoLoopbackAddresses() {
	if runtime.GOOS != "linux" {
		Skip("needs a second loopback address to stand for the pod's IP")
	}
}

func boundTo(host string) change {
	return func(ctx context.Context, s *site) {
		needTwoLoopbackAddresses()
		serverOptions(func(o *webhook.Options) { o.Host = host })(ctx, s)
	}
}

var requireClientCertificates = serverOptions(func(o *webhook.Options) { o.ClientCAName = "ca.crt" })

var _ = Describe("The listener", func() {
	const stage = diagnosis.StageListener

	It("blocks while it starts later than the health port", func(ctx context.Context) {
		s, start := install(ctx, shape{}), make(chan struct{})
		s.program.wrap = func(server webhook.Server) webhook.Server { return lateServer{server, start} }
		p := s.start(ctx, impatient)
		p.expectFinding(ctx, readiness.OutcomeBlocked, says(stage, diagnosis.NotStarted, "has not been started"))
		p.expectStaysUnready(ctx)
		close(start)
		p.expectRecovery(ctx)
	})

	It("stops the manager, as the stock one does, and names a port that is taken", func(ctx context.Context) {
		taken := must(net.Listen("tcp", "127.0.0.1:0"))
		DeferCleanup(taken.Close)
		s := install(ctx, shape{})
		serverOptions(func(o *webhook.Options) { o.Port = taken.Addr().(*net.TCPAddr).Port })(ctx, s)
		p := s.start(ctx, impatient)
		Eventually(ctx, p.Done()).Should(BeClosed())
		Expect(p.Err()).To(And(envtest.HaveReason(diagnosis.PortTaken), failWith(fmt.Sprint("port ", p.port)), failWith("address already in use")))
		Expect(p.Pod).NotTo(envtest.BeReady())
	})

	DescribeTable("blocks", blocks,
		Entry("when it is bound to 127.0.0.1 and the entries use the Service", fault{
			cause: boundTo("127.0.0.1"), inCode: true,
			report: says(stage, diagnosis.ListenerLoopback, "127.0.0.1", "connection refused", "bind all addresses"),
		}),
		Entry("when it is bound to localhost", fault{
			cause: boundTo("localhost"), inCode: true, report: says(stage, diagnosis.ListenerLoopback, "localhost", "bind all addresses"),
		}),
		Entry("when it speaks no TLS version that any caller does", fault{
			cause: serverOptions(func(o *webhook.Options) {
				o.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 }}
			}),
			inCode: true, report: says(stage, diagnosis.ListenerDown, "protocol version", "TLSOpts"),
		}),
	)

	It("passes on loopback under the proof local, for entries with a loopback URL", func(ctx context.Context) {
		s := install(ctx, shape{noCanary: true})
		s.mount(s.ca.IssueFor("127.0.0.1"))
		s.program.configure = func(c *envtest.Container, o *readiness.Options) {
			c.Webhook.Host, o.Proof = "127.0.0.1", readiness.ProofLocal
		}
		p := s.start(ctx, patient)
		for entry, path := range map[string]string{mutatingEntry: mutatePath, validatingEntry: validatePath} {
			s.editEntry(ctx, entry, func(config *clientConfig) {
				config.Service, config.URL = nil, ptr.To(fmt.Sprintf("https://127.0.0.1:%d%s", p.port, path))
			})
		}
		p.expectRecovery(ctx)
	})

	Context("that requires client certificates", func() {
		DescribeTable("counts as alive, and delays", delays,
			Entry("when the API server has none", fault{
				cause: requireClientCertificates, inCode: true,
				report: says(diagnosis.StageAPIServer, diagnosis.APIServerCannotCall, "admission kubeconfig", "ClientCAName"),
			}),
			Entry("when there is no canary to ask", fault{
				shape: shape{noCanary: true}, cause: requireClientCertificates, inCode: true,
				report: says(diagnosis.StageService, diagnosis.ClientCertificateRequired, "client certificate", "ClientCAName"),
			}),
		)

		It("blocks until the client CA has arrived, and is then Ready if the canary passes", func(ctx context.Context) {
			s := install(ctx, shape{namespace: mutualTLSNamespace})
			requireClientCertificates(ctx, s)
			leaf := s.ca.IssueFor(s.serverName())
			Expect(s.SetCertificate(envtest.Certificate{CertPEM: leaf.CertPEM, KeyPEM: leaf.KeyPEM})).To(Succeed())
			p := s.start(ctx, freshInstall)
			p.expectReport(ctx, readiness.OutcomeBlocked, says(stage, diagnosis.ClientCAMissing, theCertDir+"/ca.crt"))
			s.restore(ctx)
			Eventually(p.Pod).WithContext(ctx).Should(envtest.BeReady())
			Expect(s.call(ctx)).To(Succeed())
		})

		It("names a CRD's conversion, whose calls never carry one, although the canary passes", func(ctx context.Context) {
			s := install(ctx, shape{namespace: mutualTLSNamespace, conversion: true})
			requireClientCertificates(ctx, s)
			p := s.start(ctx, impatient)
			Eventually(p.Pod).WithContext(ctx).Should(envtest.BeReady())
			Eventually(ctx, s.admit).Should(Succeed())
			Expect(s.convert(ctx)).To(failWith("conversion webhook"))
			p.expectEvent(ctx, report{reason: diagnosis.ClientCertificateRequired, phrases: []string{theCRD}})
		})
	})
})

var _ = Describe("Webhooks that are switched off", func() {
	It("leave the pod Ready, as asked, although their entries are installed", func(ctx context.Context) {
		GinkgoT().Setenv("ENABLE_WEBHOOKS", "false")
		s := install(ctx, shape{})
		s.program.paths = nil
		p := s.startReady(ctx)
		Expect(p.findings()).To(BeEmpty())
		Eventually(ctx, s.call).Should(failWith("connection refused"))
	})

	It("need no entries and no certificate, even if handlers are still registered", func(ctx context.Context) {
		GinkgoT().Setenv("ENABLE_WEBHOOKS", "false")
		s := install(ctx, shape{})
		s.removeAdmissionEntries(ctx)
		noFiles(ctx, s)
		s.startReady(ctx).expectStaysReady(ctx)
	})

	It("block without the switch, and name it, when handlers are registered", func(ctx context.Context) {
		blocks(ctx, fault{
			cause: func(ctx context.Context, s *site) {
				s.removeAdmissionEntries(ctx)
				noFiles(ctx, s)
			},
			report: says(diagnosis.StageCertificate, diagnosis.CertificateMissing, "ENABLE_WEBHOOKS=false"),
		})
	})

	It("block without the switch, and name it, when nothing is registered", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.program.paths = nil
		p := s.start(ctx, impatient)
		p.expectFinding(ctx, readiness.OutcomeBlocked, says(diagnosis.StageListener, diagnosis.NotStarted, "ENABLE_WEBHOOKS=false"))
		p.expectStaysUnready(ctx)
	})
})
