// Package testcert issues throw-away certificates for test clusters.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Spec describes a certificate. Zero dates mean from an hour ago for a year.
type Spec struct {
	// Names are DNS names or IP addresses; the first is also the common name.
	Names               []string
	NotBefore, NotAfter time.Time
}

// Pair is a certificate and its key.
type Pair struct {
	CertPEM, KeyPEM []byte
	Certificate     *x509.Certificate
	key             *ecdsa.PrivateKey
}

// NewCA returns a self-signed authority.
func NewCA(spec Spec) *Pair { return issue(spec, nil, true) }

// Issue returns a serving certificate that p signed.
func (p *Pair) Issue(spec Spec) *Pair { return issue(spec, p, false) }

// IssueFor is Issue with default dates.
func (p *Pair) IssueFor(names ...string) *Pair { return p.Issue(Spec{Names: names}) }

// Intermediate returns an authority that p signed.
func (p *Pair) Intermediate(spec Spec) *Pair { return issue(spec, p, true) }

// TLS returns the pair as a server presents it.
func (p *Pair) TLS() *tls.Certificate {
	return &tls.Certificate{Certificate: [][]byte{p.Certificate.Raw}, PrivateKey: p.key, Leaf: p.Certificate}
}

// Write stores the pair in dir as tls.crt and tls.key.
func (p *Pair) Write(dir string) error {
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "tls.key"), p.KeyPEM, 0o600),
		os.WriteFile(filepath.Join(dir, "tls.crt"), p.CertPEM, 0o600),
	)
}

func issue(spec Spec, parent *Pair, authority bool) *Pair {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test"},
		NotBefore:             spec.NotBefore,
		NotAfter:              spec.NotAfter,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
		IsCA:                  authority,
	}
	if spec.NotBefore.IsZero() {
		template.NotBefore = time.Now().Add(-time.Hour)
	}
	if spec.NotAfter.IsZero() {
		template.NotAfter = time.Now().AddDate(1, 0, 0)
	}
	if len(spec.Names) > 0 {
		template.Subject.CommonName = spec.Names[0]
	}
	if authority {
		template.KeyUsage |= x509.KeyUsageCertSign
	} else {
		for _, name := range spec.Names {
			if ip := net.ParseIP(name); ip != nil {
				template.IPAddresses = append(template.IPAddresses, ip)
			} else {
				template.DNSNames = append(template.DNSNames, name)
			}
		}
	}
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if parent == nil {
		parent = &Pair{Certificate: template, key: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent.Certificate, key.Public(), parent.key))
	return &Pair{
		CertPEM:     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:      pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
		Certificate: must(x509.ParseCertificate(der)),
		key:         key,
	}
}

// must is for calls that fail only on a name that is not ASCII, which is a bug in the test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
