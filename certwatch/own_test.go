package certwatch

import (
	"crypto/tls"
	"errors"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
)

var _ = Describe("The user's own GetCertificate", func() {
	var (
		w   *Watcher
		dir string
	)
	BeforeEach(func() {
		forbidLeaks()
		dir = GinkgoT().TempDir()
		Expect(renewed.Write(dir)).To(Succeed())
		w = started(Options{CertDir: dir})
	})

	It("decides what is served, and is judged", func() {
		var own atomic.Pointer[tls.Certificate]
		server, target := stockServer(dir, func(config *tls.Config) {
			config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
				if _ = hello.Conn.RemoteAddr(); own.Load() == nil {
					return nil, errors.New("the vault is sealed")
				}
				return own.Load(), hello.Context().Err()
			}
		}, w.ConfigureTLS)
		run(server.Start)
		Eventually(w.State).Should(haveFault(diagnosis.CertificateMissing, "the vault is sealed"))

		own.Store(oldPair.TLS())
		Eventually(w.State).Should(And(serve(oldPair), beClean()))
		w.SetTrust(trusting(oldCA))
		own.Store(newPair.TLS())
		Eventually(presented(target)).Should(serve(newPair))
		Eventually(w.State).Should(And(serve(newPair), HaveField("Distrust", HaveLen(1))))
	})

	It("is asked for the entries' name, and a stranger's name changes nothing", func() {
		config := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == serviceName {
				return oldPair.TLS(), nil
			}
			return newPair.TLS(), nil
		}}
		w.SetTrust(trusting(oldCA))
		w.ConfigureTLS(config)
		Eventually(w.State).Should(serve(oldPair))
		Expect(config.GetCertificate(&tls.ClientHelloInfo{ServerName: "other"})).To(Equal(newPair.TLS()))
		Expect(w.State()).To(serve(oldPair))
	})

	DescribeTable("may give nothing usable",
		func(own getCertificate, reason diagnosis.Reason, phrase string) {
			w.ConfigureTLS(&tls.Config{GetCertificate: own})
			Eventually(w.State).Should(haveFault(reason, phrase))
		},
		Entry("nil", func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, nil }, diagnosis.CertificateMissing, "no certificate"),
		Entry("a panic", func(*tls.ClientHelloInfo) (*tls.Certificate, error) { panic("oops") }, diagnosis.CertificateMissing, "oops"),
		Entry("junk", func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{{1}}}, nil
		}, diagnosis.CertificateInvalid, "cannot be parsed"),
	)

	It("may leave the answer to the static certificates", func() {
		w.ConfigureTLS(&tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, nil },
			Certificates:   []tls.Certificate{*oldPair.TLS()},
		})
		Eventually(w.State).Should(serve(oldPair))
	})

	It("may block without holding up the stop", func() {
		asked, release := make(chan struct{}), make(chan struct{})
		defer close(release)
		blocked := New(Options{CertDir: dir})
		blocked.ConfigureTLS(&tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			close(asked)
			<-release
			return nil, nil
		}})
		stop := run(blocked.Start)
		Eventually(asked).Should(BeClosed())
		stop()
	})

	It("may be the Watcher's own", func() {
		w.ConfigureTLS(&tls.Config{GetCertificate: w.GetCertificate})
		Eventually(w.State).Should(serve(renewed))
		Expect(newPair.Write(dir)).To(Succeed())
		Eventually(w.State).Should(serve(newPair))
	})
})
