package selfprobe_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	webhookadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
)

var _ = Describe("Checker", func() {
	BeforeEach(forbidLeaks)

	startStock := func(address string, pair *testcert.Pair) webhook.Server {
		dir := GinkgoT().TempDir()
		Expect(pair.Write(dir)).To(Succeed())
		server := webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: int(netip.MustParseAddrPort(address).Port()), CertDir: dir})
		ctx, stop := context.WithCancel(context.Background())
		stopped := make(chan error)
		go func() { stopped <- server.Start(ctx) }()
		DeferCleanup(func() {
			stop()
			Eventually(stopped).Should(Receive(BeNil()))
		})
		Eventually(server.StartedChecker()).WithArguments((*http.Request)(nil)).Should(Succeed())
		return server
	}

	It("passes once a stock server answers on the path", func() {
		address := closedAddress()
		check := selfprobe.Checker(selfprobe.Target{Address: address, Path: "/validate", Insecure: true})
		Expect(check(nil)).To(failWith(diagnosis.ConnectionRefused))

		server := startStock(address, serving)
		Expect(check(nil)).To(failWith(diagnosis.PathNotFound, "/validate"))
		Expect(selfprobe.Checker(selfprobe.Target{Address: address, CABundle: ca.CertPEM})(nil)).To(Succeed())

		var harmless atomic.Bool
		server.Register("/validate", &webhook.Admission{Handler: webhookadmission.HandlerFunc(
			func(_ context.Context, request webhook.AdmissionRequest) webhook.AdmissionResponse {
				harmless.Store(*request.DryRun && request.Operation == "CONNECT" && request.Object.Raw == nil)
				return webhook.Denied("no")
			})})
		Expect(check(nil)).To(Succeed())
		Expect(harmless.Load()).To(BeTrue())

		By("outliving the probe's context")
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		Expect(check(httptest.NewRequestWithContext(ended, http.MethodGet, "/readyz", nil))).To(Succeed())
	})

	It("fails on an expired certificate, which the stock check passes", func() {
		address := closedAddress()
		startStock(address, ca.Issue(testcert.Spec{NotAfter: time.Now().Add(-time.Minute)}))
		Expect(selfprobe.Checker(selfprobe.Target{Address: address, Insecure: true})(nil)).To(failWith(diagnosis.CertificateExpired))
	})

	It("sends a conversion to a conversion webhook", func() {
		target := serve(conversion(""))
		Expect(selfprobe.Checker(target)(nil)).To(failWith(diagnosis.BadReview))
		target.Kind = selfprobe.Conversion
		Expect(selfprobe.Checker(target)(nil)).To(Succeed())
	})
})
