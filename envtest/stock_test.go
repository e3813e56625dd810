package envtest_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
)

var _ = Describe("WaitForWebhooks", Ordered, ContinueOnFailure, func() {
	var plain *stock.Environment

	BeforeAll(func() {
		plain = &stock.Environment{WebhookInstallOptions: stock.WebhookInstallOptions{Paths: []string{"testdata"}}}
		must(plain.Start())
		DeferCleanup(plain.Stop)
	})

	serve := func(path, certDir string) {
		local := plain.WebhookInstallOptions
		server := webhook.NewServer(webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort, CertDir: certDir})
		server.Register(path, labelWith("stock"))
		ctx, stop := context.WithCancel(context.Background())
		stopped := make(chan error, 1)
		go func() { stopped <- server.Start(ctx) }()
		DeferCleanup(func() {
			stop()
			Eventually(stopped).Should(Receive(Succeed()))
		})
	}
	briefly := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return envtest.WaitForWebhooks(ctx, plain)
	}

	It("waits for a server that starts late, which the API server can then call", func(ctx SpecContext) {
		result := make(chan error, 1)
		go func() { result <- envtest.WaitForWebhooks(ctx, plain) }()
		Consistently(result).ShouldNot(Receive())

		serve("/label", plain.WebhookInstallOptions.LocalServingCertDir)
		Eventually(result).Should(Receive(Succeed()))
		Expect(callThrough(ctx, must(client.New(plain.Config, client.Options{})), "default")).To(Equal("stock"))
	})

	It("names a path that has no handler, and its entry", func(ctx SpecContext) {
		serve("/other", plain.WebhookInstallOptions.LocalServingCertDir)
		Expect(envtest.WaitForWebhooks(ctx, plain)).To(And(
			envtest.HaveReason(diagnosis.PathNotRegistered), failWith("/label (label.example.com in MutatingWebhookConfiguration labeller)")))
	})

	It("says that nothing listens", func(ctx SpecContext) {
		Expect(briefly(ctx)).To(envtest.HaveReason(diagnosis.ConnectionRefused))
	})

	It("does not accept a certificate that the API server would not", func(ctx SpecContext) {
		dir := GinkgoT().TempDir()
		Expect(testcert.NewCA(testcert.Spec{}).IssueFor(plain.WebhookInstallOptions.LocalServingHost).Write(dir)).To(Succeed())
		serve("/label", dir)
		Eventually(func() error { return briefly(ctx) }).Should(envtest.HaveReason(diagnosis.UnknownAuthority))
	})

	It("refuses an Environment that has nothing to wait for", func(ctx SpecContext) {
		Expect(envtest.WaitForWebhooks(ctx, nil)).To(failWith("not started"))
		Expect(envtest.WaitForWebhooks(ctx, &stock.Environment{})).To(failWith("not started"))
		empty := &stock.Environment{Config: plain.Config}
		Expect(envtest.WaitForWebhooks(ctx, empty)).To(envtest.HaveReason(diagnosis.NoEntries))

		unrouted := find[*admissionregistrationv1.MutatingWebhookConfiguration](must(envtest.ReadManifests("testdata")))
		empty.WebhookInstallOptions.MutatingWebhooks = append(empty.WebhookInstallOptions.MutatingWebhooks, unrouted)
		Expect(envtest.WaitForWebhooks(ctx, empty)).To(envtest.HaveReason(diagnosis.ServiceUnsupported))
	})
})
