package certchain

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"

	"github.com/webhookready/webhookready/internal/plaintext"
)

// Bundle is a parsed caBundle. Its zero value stands for the system's roots.
type Bundle struct {
	Certificates []*x509.Certificate

	pool *x509.CertPool
	// flaw says why the API server would refuse the bundle.
	flaw string
	// blank is set for white space alone, which manifests use as the placeholder
	// for the injector. The API server refuses that too.
	blank bool
	// hidden is set if a byte order mark makes the API server skip a block.
	hidden bool
}

// ParseBundle keeps what [x509.CertPool.AppendCertsFromPEM] would. It forgives
// nothing more, because the API server does not.
func ParseBundle(data []byte) Bundle {
	if len(data) > MaxPEMSize {
		return Bundle{flaw: TooLarge}
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return Bundle{blank: len(data) > 0}
	}
	bundle := Bundle{pool: x509.NewCertPool(), hidden: bytes.Contains(data, []byte(byteOrderMark+pemStart))}
	blocks := 0
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if blocks++; block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			continue
		}
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			bundle.Certificates = append(bundle.Certificates, certificate)
			bundle.pool.AddCert(certificate)
		}
	}
	switch {
	case blocks == 0:
		bundle.flaw = WhyNotPEM(data)
	case len(bundle.Certificates) == 0:
		bundle.flaw = "none of its PEM blocks is a certificate that can be parsed"
	}
	return bundle
}

func (b Bundle) String() string {
	described := make([]string, len(b.Certificates))
	for i, certificate := range b.Certificates {
		described[i] = Describe(certificate)
	}
	if b.hidden {
		return plaintext.List(described) + ", and a block that a byte order mark hides"
	}
	return plaintext.List(described)
}
