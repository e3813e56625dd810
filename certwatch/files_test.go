package certwatch

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
)

// project updates dir as kubelet updates a Secret volume.
func project(dir string, p *testcert.Pair) {
	GinkgoHelper()
	data := filepath.Join(dir, "..data")
	previous, err := os.Readlink(data)
	next := must(os.MkdirTemp(dir, "..version"))
	Expect(p.Write(next)).To(Succeed())
	Expect(os.Symlink(filepath.Base(next), data+"_tmp")).To(Succeed())
	Expect(os.Rename(data+"_tmp", data)).To(Succeed())
	if err == nil {
		Expect(os.RemoveAll(filepath.Join(dir, previous))).To(Succeed())
		return
	}
	for _, name := range []string{"tls.crt", "tls.key"} {
		Expect(os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name))).To(Succeed())
	}
}

// stockServer returns a server that is not started, and how to call it.
func stockServer(dir string, options ...func(*tls.Config)) (webhook.Server, selfprobe.Target) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	Expect(listener.Close()).To(Succeed())
	return webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port, CertDir: dir, TLSOpts: options}),
		selfprobe.Target{Address: listener.Addr().String(), ServerName: serviceName, Insecure: true}
}

// presented returns what a caller sees.
func presented(target selfprobe.Target) func() (State, error) {
	return func() (State, error) {
		chain, err := selfprobe.Handshake(context.Background(), target)
		return State{Chain: chain}, err
	}
}

var _ = Describe("Files", func() {
	var dir string
	BeforeEach(func() {
		forbidLeaks()
		dir = GinkgoT().TempDir()
	})
	write := func(name string, data []byte) {
		GinkgoHelper()
		Expect(os.WriteFile(filepath.Join(dir, name), data, 0o600)).To(Succeed())
	}

	It("are waited for by a stock server, which alone would exit", func(ctx context.Context) {
		dir = filepath.Join(dir, "not", "yet")
		alone, _ := stockServer(dir)
		Expect(alone.Start(ctx)).To(MatchError(os.ErrNotExist))

		w := New(Options{CertDir: dir})
		Expect(w.Check(nil)).To(finding(diagnosis.Pending))
		server, target := stockServer(dir, w.ConfigureTLS)
		run(w.Start)
		run(server.Start)
		Eventually(w.State).Should(haveFault(diagnosis.CertificateMissing, dir))
		Eventually(func() error { _, err := presented(target)(); return err }).Should(finding(diagnosis.TLSHandshakeFailed))
		Expect(w.Start(ctx)).To(MatchError(ContainSubstring("twice")))

		Expect(os.MkdirAll(dir, 0o700)).To(Succeed())
		Expect(oldPair.Write(dir)).To(Succeed())
		Eventually(w.Check).WithArguments((*http.Request)(nil)).Should(Succeed())
		Expect(presented(target)()).To(serve(oldPair))
	})

	It("that have yet to be read make a handshake wait, not fail", func() {
		Expect(oldPair.Write(dir)).To(Succeed())
		w := New(Options{CertDir: dir})
		var called atomic.Bool
		server, target := stockServer(dir, func(config *tls.Config) {
			config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				called.Store(true)
				return w.GetCertificate(hello)
			}
		})
		run(server.Start)
		run(func(ctx context.Context) error {
			Eventually(called.Load).Should(BeTrue())
			return w.Start(ctx)
		})
		var err error
		Eventually(func() bool { _, err = presented(target)(); return called.Load() }).Should(BeTrue())
		Expect(err).NotTo(HaveOccurred())
	})

	It("are followed through kubelet's swaps", func() {
		w := started(Options{CertDir: dir})
		for _, p := range []*testcert.Pair{oldPair, renewed, newPair, oldPair} {
			project(dir, p)
			Eventually(w.State).Should(And(serve(p), beClean()))
		}
	})

	It("are followed where a link leads, and under other names", func() {
		elsewhere := GinkgoT().TempDir()
		Expect(oldPair.Write(elsewhere)).To(Succeed())
		Expect(os.Symlink(filepath.Join(elsewhere, "tls.crt"), filepath.Join(dir, "cert.pem"))).To(Succeed())
		Expect(os.Symlink(filepath.Join(elsewhere, "tls.key"), filepath.Join(dir, "key.pem"))).To(Succeed())
		w := started(Options{CertDir: dir, CertName: "cert.pem", KeyName: "key.pem"})
		Eventually(w.State).Should(serve(oldPair))
		Expect(renewed.Write(elsewhere)).To(Succeed())
		Eventually(w.State).Should(serve(renewed))
	})

	It("are reloaded when only the chain changes", func() {
		Expect(oldPair.Write(dir)).To(Succeed())
		w := started(Options{CertDir: dir})
		Eventually(w.State).Should(serve(oldPair))
		write("tls.crt", joined(oldPair, oldCA).CertPEM)
		Eventually(w.State).Should(serve(oldPair, oldCA))
	})

	It("leave the last good pair served while they are half written or gone", func() {
		Expect(oldPair.Write(dir)).To(Succeed())
		log := gbytes.NewBuffer()
		w := started(Options{CertDir: dir, Logger: funcr.New(func(_, line string) { _, _ = log.Write([]byte(line)) }, funcr.Options{})})
		Eventually(w.State).Should(serve(oldPair))
		failures := samples("certwatcher_read_certificate_errors_total")[""]

		write("tls.crt", renewed.CertPEM)
		Eventually(w.State).Should(And(serve(oldPair), warn(diagnosis.KeyMismatch)))
		write("tls.key", renewed.KeyPEM)
		Eventually(w.State).Should(And(serve(renewed), beClean()))
		Expect(samples("certwatcher_read_certificate_errors_total")[""]).To(BeNumerically(">", failures))
		Expect(strings.Count(string(log.Contents()), `"reason"="KeyMismatch"`)).To(Equal(1))

		Expect(os.RemoveAll(dir)).To(Succeed())
		Eventually(w.State).Should(And(serve(renewed), warn(diagnosis.CertificateMissing)))
		Expect(os.Mkdir(dir, 0o700)).To(Succeed())
		Expect(newPair.Write(dir)).To(Succeed())
		Eventually(w.State).Should(And(serve(newPair), beClean()))
	})

	It("are refused if they are huge or no files", func() {
		Expect(oldPair.Write(dir)).To(Succeed())
		Expect(os.Truncate(filepath.Join(dir, "tls.crt"), 1<<30)).To(Succeed())
		Expect(os.Mkdir(filepath.Join(dir, "directory"), 0o700)).To(Succeed())
		Eventually(started(Options{CertDir: dir}).State).Should(haveFault(diagnosis.CertificateInvalid, "4 MiB"))
		Eventually(started(Options{CertDir: dir, CertName: "directory"}).State).Should(haveFault(diagnosis.CertificateInvalid, "not a regular file"))
	})

	It("that expire are announced through OnChange unasked", func() {
		Expect(oldCA.Issue(valid(-day, 2*time.Second)).Write(dir)).To(Succeed())
		var (
			w    *Watcher
			last atomic.Pointer[State]
		)
		last.Store(&State{})
		w = New(Options{CertDir: dir, OnChange: func() {
			state := w.State()
			last.Store(&state)
		}})
		run(w.Start)
		Eventually(last.Load).Should(haveFault(diagnosis.CertificateExpired))
	})
})
