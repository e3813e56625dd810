package selfprobe_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
)

var _ = Describe("A call", func() {
	BeforeEach(forbidLeaks)

	It("is sent as the API server sends it, each on a new connection", func(ctx context.Context) {
		requests := make(chan *http.Request, 2)
		target := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests <- r
			admission(`"allowed": false, "warnings": ["careful"]`).ServeHTTP(w, r)
		}), func(config *tls.Config) { config.NextProtos = []string{"h2", "http/1.1"} })
		target.Path, target.Timeout = "//hook/", 29500*time.Millisecond
		request := &admissionv1.AdmissionRequest{}
		for range 2 {
			Expect(selfprobe.Admit(ctx, target, request)).To(And(HaveField("Allowed", false), HaveField("Warnings", ConsistOf("careful"))))
		}
		first, second := <-requests, <-requests
		Expect(first.Method + " " + first.RequestURI + " " + first.Proto).To(Equal("POST /hook?timeout=30s HTTP/1.1"))
		Expect(first.Header.Get("Content-Type")).To(Equal("application/json"))
		Expect(first.Host).To(HavePrefix(serviceName + ":"))
		Expect(first.TLS.ServerName).To(Equal(serviceName))
		Expect(second.RemoteAddr).NotTo(Equal(first.RemoteAddr))
		Expect(request.UID).To(BeEmpty(), "the caller's request was changed")
	})

	It("takes a blank caBundle for the system's roots in a conversion alone", func(ctx context.Context) {
		target := serve(allowed)
		target.CABundle = []byte("\n")
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.CABundleEmpty, "only white space"))
		Expect(selfprobe.Convert(ctx, target, nil)).Error().To(failWith(diagnosis.CABundleEmpty, "the system's roots"))
	})

	It("is repeated after a Retry-After", func(ctx context.Context) {
		var calls atomic.Int32
		target := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) == 1 {
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			allowed.ServeHTTP(w, r)
		}))
		Expect(selfprobe.Admit(ctx, target, nil)).To(HaveField("Allowed", true))
	})

	It("follows a redirect only on the same server", func(ctx context.Context) {
		var strayed atomic.Bool
		other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Store(true) }))
		DeferCleanup(other.Close)
		mux := http.NewServeMux()
		mux.Handle("/hook", http.RedirectHandler("/moved", http.StatusTemporaryRedirect))
		mux.Handle("/moved", allowed)
		mux.Handle("/away", http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
		target := serve(mux)
		Expect(selfprobe.Admit(ctx, target, nil)).To(HaveField("Allowed", true))
		target.Path = "/away"
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.CallFailed, "another server"))
		Expect(strayed.Load()).To(BeFalse())
	})

	It("refuses a reply without end", func(ctx context.Context) {
		target := serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = io.WriteString(w, strings.Repeat(" ", 1<<16))
			}
		}))
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.BadReview, "16 MiB"))
	})

	It("does not take the words of a reply for its own error", func(ctx context.Context) {
		target := serve(reply{status: http.StatusBadGateway, body: "connection refused"})
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.CallFailed, "status 502", "connection refused"))
	})

	It("times out on a stuck handler", func(ctx context.Context) {
		target := serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}))
		target.Timeout = 300 * time.Millisecond
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.Timeout))
	})

	It("refuses a request that it cannot send", func(ctx context.Context) {
		target := serve(allowed)
		junk := runtime.RawExtension{Raw: []byte(`{`)}
		Expect(selfprobe.Admit(ctx, target, &admissionv1.AdmissionRequest{Object: junk})).Error().To(failWith(diagnosis.InvalidOption))
		Expect(selfprobe.Convert(ctx, target, &apiextensionsv1.ConversionRequest{Objects: []runtime.RawExtension{junk}})).
			Error().To(failWith(diagnosis.InvalidOption))
		target.ReviewVersions = []string{"v2"}
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.InvalidOption, "v2"))
	})

	It("passes a handshake with a server that only asks for a client certificate", func(ctx context.Context) {
		target := serve(allowed, func(config *tls.Config) { config.ClientAuth = tls.VerifyClientCertIfGiven })
		Expect(selfprobe.Handshake(ctx, target)).To(HaveLen(1))
		Expect(selfprobe.Admit(ctx, target, nil)).To(HaveField("Allowed", true))
	})

	It("does not blame the client certificate for a handler that hangs up", func(ctx context.Context) {
		target := serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			panic(http.ErrAbortHandler)
		}), func(config *tls.Config) { config.ClientAuth = tls.VerifyClientCertIfGiven })
		Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(diagnosis.CallFailed, "EOF"))
	})

	It("accepts any certificate if told to", func(ctx context.Context) {
		stranger := testcert.NewCA(testcert.Spec{}).IssueFor("other")
		target := selfprobe.Target{Address: serve(allowed, presenting(stranger)).Address, Insecure: true}
		Expect(selfprobe.Handshake(ctx, target)).To(Equal([]*x509.Certificate{stranger.Certificate}))
	})

	changed := func(change func(*selfprobe.Target)) func() selfprobe.Target {
		return func() selfprobe.Target {
			target := serve(allowed)
			change(&target)
			return target
		}
	}
	served := func(option func(*tls.Config)) func() selfprobe.Target {
		return func() selfprobe.Target { return serve(allowed, option) }
	}
	dated := func(from, to time.Duration) func() selfprobe.Target {
		return served(presenting(ca.Issue(testcert.Spec{Names: []string{serviceName}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to)})))
	}
	const sawChain, sawNone = 1, 0

	DescribeTable("names what stops it before the request",
		func(ctx context.Context, stage func() selfprobe.Target, reason diagnosis.Reason, evidence string, chainLength int) {
			target := stage()
			chain, err := selfprobe.Handshake(ctx, target)
			Expect(err).To(failWith(reason, evidence))
			Expect(chain).To(HaveLen(chainLength))
			Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(reason, evidence))
			Expect(selfprobe.Convert(ctx, target, nil)).Error().To(failWith(reason, evidence))
		},
		Entry("no port", changed(func(t *selfprobe.Target) { t.Address = "127.0.0.1" }), diagnosis.InvalidOption, "missing port", sawNone),
		Entry("a closed port", changed(func(t *selfprobe.Target) { t.Address = closedAddress() }), diagnosis.ConnectionRefused, "refused", sawNone),
		Entry("a silent port", changed(func(t *selfprobe.Target) {
			t.Address, t.Timeout = listen().Addr().String(), 100*time.Millisecond
		}), diagnosis.Timeout, "in time", sawNone),
		Entry("no route", changed(func(t *selfprobe.Target) {
			t.Dial = func(context.Context, string, string) (net.Conn, error) {
				return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.EHOSTUNREACH)}
			}
		}), diagnosis.NoRoute, "no route to host", sawNone),
		Entry("plain HTTP", changed(func(t *selfprobe.Target) {
			plain := httptest.NewServer(allowed)
			DeferCleanup(plain.Close)
			t.Address = plain.Listener.Addr().String()
		}), diagnosis.TLSHandshakeFailed, "TLS", sawNone),
		Entry("an old TLS version", served(func(c *tls.Config) {
			c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
		}), diagnosis.TLSHandshakeFailed, "protocol version", sawNone),
		Entry("mutual TLS 1.3", served(func(c *tls.Config) {
			c.ClientAuth = tls.RequireAnyClientCert
		}), diagnosis.ClientCertificateRequired, "ClientCAName", sawChain),
		Entry("mutual TLS 1.2", served(func(c *tls.Config) {
			c.ClientAuth, c.MaxVersion = tls.RequireAnyClientCert, tls.VersionTLS12
		}), diagnosis.ClientCertificateRequired, "ClientCAName", sawChain),
		Entry("another name", changed(func(t *selfprobe.Target) { t.ServerName = "hook.other.svc" }), diagnosis.WrongName, serviceName, sawChain),
		Entry("another CA", changed(func(t *selfprobe.Target) {
			t.CABundle = testcert.NewCA(testcert.Spec{Names: []string{"stale"}}).CertPEM
		}), diagnosis.UnknownAuthority, "CN=stale", sawChain),
		Entry("no bundle", changed(func(t *selfprobe.Target) { t.CABundle = nil }), diagnosis.CABundleEmpty, "empty", sawChain),
		Entry("a bad bundle", changed(func(t *selfprobe.Target) { t.CABundle = []byte("ca") }), diagnosis.CABundleInvalid, "no PEM", sawChain),
		Entry("an expired certificate", dated(-2*time.Hour, -time.Hour), diagnosis.CertificateExpired, "valid from", sawChain),
		Entry("an early certificate", dated(time.Hour, 2*time.Hour), diagnosis.CertificateNotYetValid, "valid from", sawChain),
	)
})
