package certwatch

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
)

// samples returns a metric's values by their joined labels.
func samples(name string) map[string]float64 {
	GinkgoHelper()
	families, err := metrics.Registry.Gather()
	Expect(err).NotTo(HaveOccurred())
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			key := ""
			for _, label := range metric.GetLabel() {
				key += label.GetValue() + " "
			}
			if family.GetName() == name {
				values[key] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
			}
		}
	}
	return values
}

var _ = Describe("Expiry", func() {
	DescribeTable("of the leaf is announced",
		func(life, option, ahead time.Duration) {
			b := newBench(Options{ExpiryWarning: option})
			leaf := oldCA.Issue(valid(-time.Second, life))
			b.files(leaf)
			b.pass(life - ahead - time.Minute)
			Expect(b.State()).To(beClean())
			b.pass(2 * time.Minute)
			Expect(b.State()).To(warn(diagnosis.CertificateExpiring))
			b.pass(ahead)
			Expect(b.State()).To(And(serve(leaf), haveFault(diagnosis.CertificateExpired), HaveField("Warnings", BeEmpty())))
			Expect(b.GetCertificate(nil)).NotTo(BeNil())

			By("stepping the clock back")
			b.pass(-life / 2)
			Expect(b.Check(nil)).To(Succeed())
		},
		Entry("10 minutes ahead if it lives an hour", time.Hour, time.Duration(0), 10*time.Minute),
		Entry("14 days ahead if it lives a year", 365*day, time.Duration(0), 14*day),
		Entry("as early as the option says", 90*day, 40*day, 40*day),
	)

	It("is not announced if that is turned off", func() {
		b := newBench(Options{ExpiryWarning: -1})
		b.files(oldCA.Issue(valid(-day, time.Minute)))
		Expect(b.State()).To(beClean())
	})

	It("of the CA is announced only if an entry relies on it", func() {
		ending := testcert.NewCA(valid(-365*day, day))
		b := newBench(Options{})
		b.files(oldPair)
		b.SetTrust(trusting(joined(ending, oldCA)))
		Expect(b.State()).To(beClean())

		b.files(ending.IssueFor(serviceName))
		b.SetTrust(trusting(ending))
		Expect(b.State()).To(warn(diagnosis.CAExpiring))
		b.pass(2 * day)
		Expect(b.State()).To(And(warn(diagnosis.CertificateExpired), HaveField("Distrust", ConsistOf(finding(diagnosis.CertificateExpired)))))
	})

	It("of an issuer in the chain is only a warning, since a bundle may not need it", func() {
		expired := oldCA.Intermediate(valid(-2*day, -day))
		b := newBench(Options{})
		b.files(joined(oldPair, expired))
		Expect(b.State()).To(warn(diagnosis.CertificateExpired))
		b.SetTrust(trusting(oldCA))
		Expect(b.State()).To(beClean())
	})

	It("is exported for each running Watcher", func() {
		ca := testcert.NewCA(valid(-day, 100*day))
		dirs := []string{GinkgoT().TempDir(), GinkgoT().TempDir()}
		Expect(ca.Issue(valid(-day, 50*day)).Write(dirs[0])).To(Succeed())
		Expect(ca.Issue(valid(-2*day, -day)).Write(dirs[1])).To(Succeed())
		started(Options{CertDir: dirs[0]})
		started(Options{CertDir: dirs[0]}).SetTrust(trusting(ca))
		stop := run(New(Options{CertDir: dirs[1]}).Start)

		in := func(d time.Duration) OmegaMatcher { return BeNumerically("~", d.Seconds(), 60) }
		expiry := func() map[string]float64 { return samples("webhookready_certificate_expiry_seconds") }
		Eventually(expiry).Should(And(HaveLen(3),
			HaveKeyWithValue("leaf "+dirs[0]+"/tls.crt ", in(50*day)),
			HaveKeyWithValue("ca "+dirs[0]+"/tls.crt ", in(100*day)),
			HaveKeyWithValue("leaf "+dirs[1]+"/tls.crt ", in(-day))))
		stop()
		Expect(expiry()).To(HaveLen(2))
	})
})
