package certwatch

import (
	"crypto/x509"
	"encoding/base64"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
)

// distrust judges a chain as a Watcher does for one entry.
func distrust(chain []*x509.Certificate, trust Trust, now time.Time) *diagnosis.Finding {
	return verdicts(&pair{chain: chain}, nextEntries(nil, []Trust{trust}, now), now)[0].fault
}

var _ = Describe("An entry's verdict", func() {
	verify := func(bundle string, pairs ...*testcert.Pair) *diagnosis.Finding {
		var chain []*x509.Certificate
		for _, p := range pairs {
			chain = append(chain, p.Certificate)
		}
		return distrust(chain, Trust{Name: "entry a", ServerName: serviceName, CABundle: []byte(bundle)}, time.Now())
	}
	ca := string(oldCA.CertPEM)

	It("accepts the CA, an intermediate or the leaf itself as the bundle", func() {
		intermediate := oldCA.Intermediate(testcert.Spec{})
		leaf := intermediate.IssueFor(serviceName)
		Expect(verify(ca, leaf, intermediate)).To(Succeed())
		Expect(verify(string(intermediate.CertPEM), leaf)).To(Succeed())
		Expect(verify(string(leaf.CertPEM), leaf)).To(Succeed())
		Expect(verify(ca, leaf)).To(finding(diagnosis.UnknownAuthority))
	})

	DescribeTable("names the cause",
		func(bundle string, leaf *testcert.Pair, reason diagnosis.Reason, phrase string) {
			Expect(verify(bundle, leaf)).To(finding(reason, "entry a", phrase))
		},
		Entry("no bundle", "", oldPair, diagnosis.CABundleEmpty, "injector"),
		Entry("a placeholder", "\n", oldPair, diagnosis.CABundleEmpty, "only white space"),
		Entry("base64 twice", base64.StdEncoding.EncodeToString(oldCA.CertPEM), oldPair, diagnosis.CABundleInvalid, "once too often"),
		Entry("a key", string(oldCA.KeyPEM), oldPair, diagnosis.CABundleInvalid, "none of its PEM blocks"),
		Entry("a mark", mark+ca, oldPair, diagnosis.CABundleInvalid, "byte order mark"),
		Entry("a mark before one CA of two", mark+ca+string(newCA.CertPEM), oldPair, diagnosis.UnknownAuthority, "byte order mark"),
		Entry("another CA of the same name", ca, newPair, diagnosis.UnknownAuthority, "SHA-256"),
		Entry("another namespace", ca, oldCA.IssueFor("hook.other.svc"), diagnosis.WrongName, "hook.other.svc"),
		Entry("no names", ca, oldCA.IssueFor(), diagnosis.WrongName, "names are: none"),
	)

	It("survives an empty chain", func() {
		Expect(verify(ca)).To(finding(diagnosis.CertificateMissing))
	})
})
