package certchain

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// Describe names a certificate. It adds the start of the fingerprint, because
// a renewed certificate or CA usually keeps its subject.
func Describe(certificate *x509.Certificate) string {
	name := certificate.Subject.String()
	if name == "" && len(certificate.DNSNames) > 0 {
		name = certificate.DNSNames[0]
	}
	fingerprint := sha256.Sum256(certificate.Raw)
	return fmt.Sprintf("%q (SHA-256 %X)", name, fingerprint[:4])
}

// Stamp formats a certificate's date.
func Stamp(date time.Time) string { return date.UTC().Format(time.RFC3339) }

func names(certificate *x509.Certificate) []string {
	all := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		all = append(all, ip.String())
	}
	return all
}
