package certwatch

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

const (
	// warnFraction is half of the third that cert-manager leaves when it renews.
	warnFraction   = 6
	longestWarning = 14 * 24 * time.Hour
)

// warnFrom applies Options.ExpiryWarning.
func warnFrom(certificate *x509.Certificate, ahead time.Duration) time.Time {
	if ahead == 0 {
		ahead = min(certificate.NotAfter.Sub(certificate.NotBefore)/warnFraction, longestWarning)
	}
	return certificate.NotAfter.Add(-ahead)
}

func expiring(certificate *x509.Certificate, ahead time.Duration, now time.Time) bool {
	return ahead >= 0 && !now.Before(warnFrom(certificate, ahead)) && !now.After(certificate.NotAfter)
}

func leafExpiring(leaf *x509.Certificate, heldBack bool) *diagnosis.Finding {
	finding := &diagnosis.Finding{
		Reason:   diagnosis.CertificateExpiring,
		Cause:    fmt.Sprintf("the certificate %s expires soon", certchain.Describe(leaf)),
		Evidence: "it is valid until " + certchain.Stamp(leaf.NotAfter),
		Fix:      "renew it, and check why its issuer has not",
	}
	if heldBack {
		finding.Evidence += "; a newer one is loaded, but is not valid yet or is trusted by fewer entries"
		finding.Fix = "put the newer certificate's CA into every caBundle"
	}
	return finding
}

func caExpiring(ca *x509.Certificate) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.CAExpiring,
		Cause:    fmt.Sprintf("the CA %s expires soon", certchain.Describe(ca)),
		Evidence: "it is valid until " + certchain.Stamp(ca.NotAfter),
		Fix:      "add a new CA to every caBundle, then issue the certificate from it",
	}
}

func byExpiry(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }

// weakestCA returns the issuer whose expiry first costs the pair an entry's
// trust. Where no entry tells, it is the first of the chain's own issuers to
// expire, or nil. A certificate that is its own bundle is its own CA.
func weakestCA(served candidate) *x509.Certificate {
	var relied []*x509.Certificate
	for _, verdict := range served.verdicts {
		var invalid x509.CertificateInvalidError
		switch {
		case verdict.fault == nil:
			// The entry lasts as long as its best path, and a path as long as its weakest link.
			links := make([]*x509.Certificate, len(verdict.paths))
			for i, path := range verdict.paths {
				links[i] = slices.MinFunc(path[min(1, len(path)-1):], byExpiry)
			}
			relied = append(relied, slices.MaxFunc(links, byExpiry))
		case errors.As(verdict.fault, &invalid) && invalid.Reason == x509.Expired && invalid.Cert != served.pair.leaf():
			relied = append(relied, invalid.Cert)
		}
	}
	if len(relied) == 0 {
		relied = served.pair.chain[1:]
	}
	if len(relied) == 0 {
		return nil
	}
	return slices.MinFunc(relied, byExpiry)
}
