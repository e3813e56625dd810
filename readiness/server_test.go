package readiness_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/readiness"
	"github.com/webhookready/webhookready/selfprobe"
)

// laptop is a server outside any cluster.
type laptop struct {
	webhook webhook.Options
	options readiness.Options
	pair    *testcert.Pair
}

// tester is what specs and benchmarks have in common.
type tester interface {
	TempDir() string
	Cleanup(func())
	Fatal(...any)
}

func newLaptop(t tester) *laptop {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	l := &laptop{
		webhook: webhook.Options{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, CertDir: t.TempDir()},
		options: readiness.Options{Config: &rest.Config{Host: "https://127.0.0.1:1"}},
		pair:    testcert.NewCA(testcert.Spec{}).IssueFor("localhost"),
	}
	if err := l.pair.Write(l.webhook.CertDir); err != nil {
		t.Fatal(err)
	}
	return l
}

func (l *laptop) address() string {
	return net.JoinHostPort(l.webhook.Host, strconv.Itoa(l.webhook.Port))
}

func run(t tester, server webhook.Server) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- server.Start(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-result; err != nil {
			t.Fatal(err)
		}
	})
}

func (l *laptop) start(t tester) *readiness.Server {
	srv := readiness.NewServer(l.webhook, l.options)
	run(t, srv)
	return srv
}

// metricSum adds up the samples that have all those label values.
func metricSum(name string, values ...string) (sum float64) {
	GinkgoHelper()
	for _, family := range must(metrics.Registry.Gather()) {
		for _, sample := range family.GetMetric() {
			var has []string
			for _, label := range sample.GetLabel() {
				has = append(has, label.GetValue())
			}
			if match, _ := ContainElements(values).Match(has); match && family.GetName() == name {
				sum += sample.GetGauge().GetValue() + sample.GetCounter().GetValue()
			}
		}
	}
	return sum
}

var _ = Describe("A server outside a cluster", func() {
	var l *laptop
	BeforeEach(func() { l = newLaptop(GinkgoT()) })

	It("proves the local stages, serves as the stock one does, and stops at once", func(ctx context.Context) {
		l.options.Limits.DrainMin = time.Hour
		srv := l.start(GinkgoT())
		srv.Register(hookPath, denyAll(new(atomic.Int64)))
		Eventually(srv).Should(envtest.BeReady())
		Expect(srv.Status()).To(And(haveNoFindings(), haveStage(diagnosis.StageTrust, readiness.OutcomeSkipped)))
		Expect(srv.StartedChecker()(nil)).To(Succeed())
		Expect(selfprobe.Admit(ctx, selfprobe.Target{Address: l.address(), Path: hookPath, Insecure: true}, &admissionv1.AdmissionRequest{})).
			To(HaveField("Result.Message", handlerSays))
		Expect(func() { srv.Register(hookPath, http.NotFoundHandler()) }).To(Panic())

		signal, stop := context.WithCancelCause(ctx)
		drained, cause := srv.DrainContext(signal), errors.New("SIGTERM")
		stop(cause)
		Eventually(drained.Done()).Should(BeClosed())
		Expect(context.Cause(drained)).To(Equal(cause))
	})

	It("checks without allocating once it is Ready", func() {
		l.options.Checks = []healthz.Checker{healthz.Ping}
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.BeReady())
		Expect(testing.AllocsPerRun(10_000, func() { _ = srv.Check(nil) })).To(BeZero())
	})

	It("holds a probe for a proof that is in flight", func() {
		l.options.Limits.CheckHold = time.Minute
		proceed := make(chan struct{})
		l.webhook.TLSOpts = []func(*tls.Config){func(config *tls.Config) {
			config.VerifyConnection = func(tls.ConnectionState) error { <-proceed; return nil }
			config.MaxVersion = tls.VersionTLS12
		}}
		srv := l.start(GinkgoT())
		Eventually(srv.Status).Should(haveStage(diagnosis.StageCertificate, readiness.OutcomePassed))
		result := make(chan error, 1)
		go func() { result <- srv.Check(nil) }()
		Consistently(result, 200*time.Millisecond).ShouldNot(Receive())
		close(proceed)
		Eventually(result).Should(Receive(Succeed()))
	})

	It("is unready until it is started, and says why", func() {
		Expect(readiness.NewServer(l.webhook, l.options).Check(nil)).To(finding(diagnosis.NotStarted, "ENABLE_WEBHOOKS=false"))
	})

	It("passes with ENABLE_WEBHOOKS=false", func() {
		GinkgoT().Setenv("ENABLE_WEBHOOKS", "false")
		srv := readiness.NewServer(l.webhook, l.options)
		Expect(srv.Check(nil)).To(Succeed())
		Expect(srv.Status()).To(And(envtest.BeReady(), haveNoFindings()))
	})

	It("passes with a negative port exactly where the stock server does", func() {
		l.webhook.Port = -1
		Expect(readiness.NewServer(l.webhook, l.options).Check(nil) == nil).To(Equal(webhook.NewServer(l.webhook).StartedChecker()(nil) == nil))
	})

	It("returns a taken port from Start, and names it", func(ctx context.Context) {
		defer must(net.Listen("tcp", l.address())).Close()
		srv := readiness.NewServer(l.webhook, l.options)
		Expect(srv.Start(ctx)).To(finding(diagnosis.PortTaken, strconv.Itoa(l.webhook.Port)))
		Expect(srv.Check(nil)).To(finding(diagnosis.PortTaken))
	})

	It("tells a second Start while it runs from one after it has stopped", func(ctx context.Context) {
		srv, result := readiness.NewServer(l.webhook, l.options), make(chan error, 1)
		running, stop := context.WithCancel(ctx)
		defer stop()
		go func() { result <- srv.Start(running) }()
		Eventually(srv).Should(envtest.BeReady())
		Expect(srv.Start(ctx)).To(MatchError(ContainSubstring("started twice")))
		stop()
		Eventually(result).Should(Receive(Succeed()))
		Expect(srv.Start(ctx)).To(MatchError(ContainSubstring("call NewServer for each manager")))
	})

	It("waits for a late client CA, where the stock server exits", func(ctx context.Context) {
		l.webhook.ClientCAName = "client.crt"
		stockCtx, stopStock := context.WithCancel(ctx)
		Expect(webhook.NewServer(l.webhook).Start(stockCtx)).NotTo(Succeed())
		stopStock()
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.HaveReason(diagnosis.ClientCAMissing))
		Expect(os.WriteFile(filepath.Join(l.webhook.CertDir, "client.crt"), l.pair.CertPEM, 0o600)).To(Succeed())
		Eventually(srv).Should(envtest.BeReady())
	})

	It("serves the user's own certificate without any file", func() {
		l.webhook.CertDir = filepath.Join(l.webhook.CertDir, "absent")
		l.webhook.TLSOpts = []func(*tls.Config){func(config *tls.Config) {
			config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return l.pair.TLS(), nil }
		}}
		Eventually(l.start(GinkgoT())).Should(envtest.BeReady())
	})

	It("gates on the user's checks, before and after the first Ready", func() {
		var failing atomic.Bool
		l.options.Checks = []healthz.Checker{nil, func(*http.Request) error {
			if failing.Load() {
				return errors.New("cache\nis cold")
			}
			return nil
		}}
		srv := l.start(GinkgoT())
		Eventually(srv.Status).Should(haveStage(diagnosis.StageListener, readiness.OutcomePassed))
		for range 2 {
			failing.Store(true)
			Expect(srv.Check(nil)).To(finding(diagnosis.CheckFailed, `cache\nis cold`))
			Expect(srv.Status()).NotTo(envtest.BeReady())
			failing.Store(false)
			Expect(srv.Check(nil)).To(Succeed())
			Expect(srv.Status()).To(And(envtest.BeReady(), haveNoFindings()))
		}
	})

	It("reports bad options, and runs on the defaults", func() {
		GinkgoT().Setenv("WEBHOOKREADY_PROOF", "locale")
		l.options.Services, l.options.Limits.Delay = []string{"system/hook"}, -time.Second
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.BeReady())
		Expect(srv.Status().Other).To(ConsistOf(
			finding(diagnosis.InvalidOption, "WEBHOOKREADY_PROOF", `"locale"`, "local, trust, service or apiserver"),
			finding(diagnosis.InvalidOption, "Options.Services", "system/hook"),
			finding(diagnosis.InvalidOption, "Options.Limits.Delay", "-1s")))
	})

	It("says that a proof beyond local needs a pod", func() {
		l.options.Proof, l.options.Limits.Delay = readiness.ProofService, 100*time.Millisecond
		srv := l.start(GinkgoT())
		Eventually(srv).Should(envtest.BeReady())
		Expect(srv.Status()).To(haveStage(diagnosis.StageTrust, readiness.OutcomeWarning, finding(diagnosis.PodUnknown, "Options.Pod")))
	})

	It("tells of a fault once, and of its end, in the log and the metrics", func() {
		log, port := gbytes.NewBuffer(), strconv.Itoa(l.webhook.Port)
		l.options.Logger = funcr.New(func(_, line string) { fmt.Fprintln(log, line) }, funcr.Options{})
		Expect(os.Remove(filepath.Join(l.webhook.CertDir, "tls.crt"))).To(Succeed())
		srv := l.start(GinkgoT())
		Eventually(log).Should(gbytes.Say(`"reason"="CertificateMissing"`))
		Expect(metricSum("webhookready_finding", port, "certificate", "CertificateMissing")).To(Equal(1.0))
		Expect(metricSum("webhookready_stage", port, "certificate", "Blocked")).To(Equal(1.0))
		Expect(metricSum("webhookready_ready", port)).To(BeZero())
		Consistently(log).ShouldNot(gbytes.Say("CertificateMissing"))

		Expect(l.pair.Write(l.webhook.CertDir)).To(Succeed())
		Eventually(srv).Should(envtest.BeReady())
		Eventually(log).Should(gbytes.Say(`(?s)stage passed.*Webhooks are ready`))
		Expect(metricSum("webhookready_finding", port)).To(BeZero())
		Expect(metricSum("webhookready_ready", port)).To(Equal(1.0))
		Expect(string(log.Contents())).NotTo(ContainSubstring("PRIVATE KEY"))
	})
})

func BenchmarkCheck(b *testing.B) {
	l := newLaptop(b)
	srv := l.start(b)
	NewWithT(b).Eventually(srv, 10*time.Second).Should(envtest.BeReady())
	for name, check := range map[string]healthz.Checker{"Check": srv.Check, "StartedChecker": srv.StartedChecker()} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := check(nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
