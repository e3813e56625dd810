package certwatch

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
	"github.com/webhookready/webhookready/internal/testcert"
)

const mark = "\ufeff"

type saved struct{ cert, key string }

func (s saved) parse() reading {
	return parsePair(document{"tls.crt", []byte(s.cert)}, document{"tls.key", []byte(s.key)})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func block(blockType string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
}

// keyFormats has a pair for each way of writing a key.
var keyFormats = sync.OnceValue(func() map[string]saved {
	selfSigned := func(key crypto.Signer) string {
		template := &x509.Certificate{DNSNames: []string{serviceName}, NotAfter: time.Now().Add(day)}
		return block("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	}
	pkcs8 := func(key crypto.Signer) saved {
		return saved{selfSigned(key), block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))}
	}
	rsaKey, ecKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	sec1 := block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ecKey)))
	intermediate := oldCA.Intermediate(testcert.Spec{})
	chain := joined(intermediate.IssueFor(serviceName), intermediate)
	return map[string]saved{
		"PKCS#1":             {selfSigned(rsaKey), block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))},
		"PKCS#8 RSA":         pkcs8(rsaKey),
		"PKCS#8 EC":          pkcs8(ecKey),
		"Ed25519":            pkcs8(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
		"EC with parameters": {selfSigned(ecKey), block("EC PARAMETERS", []byte{6, 5, 43, 129, 4, 0, 34}) + sec1},
		"a chain":            {string(chain.CertPEM), string(chain.KeyPEM)},
	}
})

var habits = map[string]func(string) string{
	"clean":              func(text string) string { return text },
	"CRLF":               func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
	"a mark":             func(text string) string { return mark + text },
	"a mark on each":     func(text string) string { return strings.ReplaceAll(text, "-----BEGIN", mark+"-----BEGIN") },
	"text around":        func(text string) string { return "Bag Attributes\n  friendlyName: hook\n" + text + "# end\n" },
	"no final newline":   strings.TrimSpace,
	"spaces at the ends": func(text string) string { return strings.ReplaceAll(text, "\n", " \n") },
}

var _ = Describe("PEM", func() {
	It("loads like a clean file however it was saved", func() {
		for format, clean := range keyFormats() {
			stock, err := tls.X509KeyPair([]byte(clean.cert), []byte(clean.key))
			Expect(err).NotTo(HaveOccurred(), format)
			for habit, save := range habits {
				for _, files := range []saved{{save(clean.cert), save(clean.key)}, {save(clean.key + clean.cert), save(clean.cert + clean.key)}} {
					got := files.parse()
					Expect(got.fault).NotTo(HaveOccurred(), "%s, %s", format, habit)
					Expect(got.pair.is(&stock)).To(BeTrue(), "%s, %s", format, habit)
				}
			}
		}
	})

	cert, key := string(oldPair.CertPEM), string(oldPair.KeyPEM)
	keyBlock, _ := pem.Decode(oldPair.KeyPEM)

	It("loads what the stock server loads by accident", func() {
		Expect(saved{mark + string(oldCA.CertPEM) + cert, key}.parse().fault).NotTo(HaveOccurred())
		Expect(saved{cert + block("CERTIFICATE", []byte("junk")), key}.parse().pair.flaw).To(finding(diagnosis.CertificateInvalid, "certificate 2"))
	})

	DescribeTable("that cannot be loaded has its cause named, and its key kept secret",
		func(files saved, reason diagnosis.Reason, phrase string) {
			Expect(tls.X509KeyPair([]byte(files.cert), []byte(files.key))).Error().To(HaveOccurred())
			fault := files.parse().fault
			Expect(fault).To(finding(reason, phrase))
			Expect(fault.Error()).NotTo(ContainSubstring(strings.Split(key, "\n")[2][:12]))
		},
		EntryDescription("%[3]s"),
		Entry(nil, saved{mark + "\n", key}, diagnosis.CertificateMissing, "tls.crt is empty"),
		Entry(nil, saved{cert, string(newPair.KeyPEM)}, diagnosis.KeyMismatch, "tls.key is not the key of tls.crt"),
		Entry(nil, saved{string(oldCA.CertPEM) + cert, key}, diagnosis.KeyMismatch, "leaf first"),
		Entry(nil, saved{key, cert}, diagnosis.CertificateInvalid, "swapped"),
		Entry(nil, saved{cert, cert}, diagnosis.CertificateInvalid, "no PRIVATE KEY"),
		Entry(nil, saved{cert[:len(cert)/2], key}, diagnosis.CertificateInvalid, "cut off"),
		Entry(nil, saved{string(oldPair.Certificate.Raw), key}, diagnosis.CertificateInvalid, "DER"),
		Entry(nil, saved{cert, base64.StdEncoding.EncodeToString(oldPair.KeyPEM)}, diagnosis.CertificateInvalid, "base64"),
		Entry(nil, saved{cert, strings.ReplaceAll(key, "\n", `\n`)}, diagnosis.CertificateInvalid, "written out"),
		Entry(nil, saved{cert, strings.ReplaceAll(key, "\n", " ")}, diagnosis.CertificateInvalid, "lost its line breaks"),
		Entry(nil, saved{cert, strings.ReplaceAll("\n"+key, "\n", "\n  ")}, diagnosis.CertificateInvalid, "indented"),
		Entry(nil, saved{cert, strings.Replace(key, "\nM", "\n*", 1)}, diagnosis.CertificateInvalid, "damaged"),
		Entry(nil, saved{"\xff\xfe" + strings.Join(strings.Split(cert, ""), "\x00"), key}, diagnosis.CertificateInvalid, "UTF-16"),
		Entry(nil, saved{cert, block("ENCRYPTED PRIVATE KEY", []byte("sealed"))}, diagnosis.CertificateInvalid, "passphrase"),
		Entry(nil, saved{cert, block("OPENSSH PRIVATE KEY", []byte("ssh"))}, diagnosis.CertificateInvalid, "OpenSSH"),
		Entry(nil, saved{cert, block("PRIVATE KEY", keyBlock.Bytes[:100])}, diagnosis.CertificateInvalid, "failed to parse private key"),
		Entry(nil, saved{block("CERTIFICATE", []byte("junk")), key}, diagnosis.CertificateInvalid, "malformed"),
		Entry(nil, saved{strings.Repeat("#", certchain.MaxPEMSize+1), key}, diagnosis.CertificateInvalid, "4 MiB"),
	)
})

// FuzzPair checks that whatever the stock server loads is loaded, and that all else is explained.
func FuzzPair(f *testing.F) {
	for _, format := range slices.Sorted(maps.Keys(keyFormats())) {
		clean := keyFormats()[format]
		f.Add(clean.cert, clean.key)
		f.Add(habits["CRLF"](mark+clean.cert), habits["text around"](clean.key))
		f.Add(clean.key, clean.cert[:100])
	}
	f.Fuzz(func(t *testing.T, cert, key string) {
		got := saved{cert, key}.parse()
		if (got.pair == nil) == (got.fault == nil) {
			t.Fatalf("want a pair or a fault, got %+v", got)
		}
		stock, err := tls.X509KeyPair([]byte(cert), []byte(key))
		switch {
		case err == nil && got.pair == nil:
			t.Fatalf("the stock server loads it: %v", got.fault)
		case err == nil && !strings.Contains(cert+key, mark) && !got.pair.is(&stock):
			t.Fatal("the stock server loads another chain")
		case got.fault != nil && (got.fault.Cause == "" || got.fault.Fix == ""):
			t.Fatalf("unexplained: %v", got.fault)
		}
		judge(observations{files: got, pairs: history{}.withSpare(got.pair, nil)}, 0, time.Now())
	})
}

// FuzzBundle checks that a verdict agrees with the calls that the API server's client makes.
func FuzzBundle(f *testing.F) {
	for _, habit := range slices.Sorted(maps.Keys(habits)) {
		f.Add([]byte(habits[habit](string(oldCA.CertPEM))))
		f.Add([]byte(habits[habit](string(newCA.KeyPEM) + string(newCA.CertPEM) + string(oldPair.CertPEM))))
	}
	f.Add(oldCA.Certificate.Raw)
	f.Fuzz(func(t *testing.T, bundle []byte) {
		if len(bytes.TrimSpace(bundle)) == 0 {
			return
		}
		pool := x509.NewCertPool()
		parsed := pool.AppendCertsFromPEM(bundle)
		_, err := oldPair.Certificate.Verify(x509.VerifyOptions{Roots: pool, DNSName: serviceName})
		fault := distrust([]*x509.Certificate{oldPair.Certificate}, Trust{ServerName: serviceName, CABundle: bundle}, time.Now())
		if (fault == nil) != (err == nil) || (fault != nil && fault.Reason == diagnosis.CABundleInvalid) == parsed {
			t.Fatalf("the verdict is %v; the client parsed it: %t, and says %v", fault, parsed, err)
		}
	})
}
