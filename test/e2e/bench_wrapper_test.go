//go:build e2e

package e2e_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
)

// measureWrapper returns the wrapper's throughput and p99 as ratios to the stock
// server's. The handler does nothing, which is the worst case for the ratio.
func measureWrapper(ctx context.Context) (throughput, p99 float64) {
	const calls = 100_000
	stock := serveOnLoopback(ctx, webhook.NewServer)
	wrapped := serveOnLoopback(ctx, func(options webhook.Options) webhook.Server {
		return readiness.NewServer(options, readiness.Options{Config: &rest.Config{}})
	})
	// Calls alternate in the order ABBA, so that whatever else the machine does hits both alike.
	servers, took := []func() error{stock, wrapped}, make([][]time.Duration, 2)
	for i := range 2 * calls {
		which, began := (i+1)/2%2, time.Now()
		err := servers[which]()
		took[which] = append(took[which], time.Since(began))
		Expect(err).NotTo(HaveOccurred())
	}
	percentile := func(durations []time.Duration) float64 {
		slices.Sort(durations)
		return float64(durations[len(durations)*99/100])
	}
	GinkgoWriter.Println("mean call:", mean(took[0]), mean(took[1]))
	return float64(mean(took[0])) / float64(mean(took[1])), percentile(took[1]) / percentile(took[0])
}

// serveOnLoopback returns a function that makes one call, on a kept connection as the API server does.
func serveOnLoopback(ctx context.Context, newServer func(webhook.Options) webhook.Server) func() error {
	GinkgoHelper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Expect(err).NotTo(HaveOccurred())
	Expect(listener.Close()).To(Succeed())
	options, ca := webhook.Options{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, CertDir: GinkgoT().TempDir()}, testcert.NewCA(testcert.Spec{})
	Expect(ca.IssueFor(options.Host).Write(options.CertDir)).To(Succeed())
	server := newServer(options)
	server.Register("/validate", &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})})
	serving, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- server.Start(serving) }()
	DeferCleanup(func() error { stop(); return <-stopped })

	roots := x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	review := fmt.Sprintf(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","object":{"data":%q}}}`, strings.Repeat("x", 2048))
	call := func() error {
		reply, err := client.Post("https://"+listener.Addr().String()+"/validate", "application/json", strings.NewReader(review))
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if body, err := io.ReadAll(reply.Body); err != nil || !strings.Contains(string(body), `"allowed":true`) {
			return fmt.Errorf("the reply is %q (%w)", body, err)
		}
		return nil
	}
	Eventually(call).Should(Succeed())
	return call
}
