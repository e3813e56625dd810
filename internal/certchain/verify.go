// Package certchain judges a serving chain as the API server's TLS client does.
package certchain

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
)

// Caller is one party that verifies the chain.
type Caller struct {
	// Name appears in findings.
	Name       string
	ServerName string
	Bundle     Bundle
}

const injectFix = "check that the CA injector runs and is annotated for this object, and that only it writes caBundle; " +
	"during a rotation keep both CAs in the bundle"

// Verify returns the paths from the leaf to the caller's bundle, or why there is none.
func Verify(chain []*x509.Certificate, caller Caller, now time.Time) ([][]*x509.Certificate, *diagnosis.Finding) {
	if len(chain) == 0 || chain[0] == nil {
		return nil, &diagnosis.Finding{
			Reason: diagnosis.CertificateMissing,
			Cause:  "there is no certificate for " + caller.Name + " to verify",
			Fix:    "give the server a certificate",
		}
	}
	if caller.Bundle.blank {
		return nil, &diagnosis.Finding{
			Reason:   diagnosis.CABundleEmpty,
			Cause:    "the caBundle of " + caller.Name + " is empty",
			Evidence: "it holds only white space, from which the API server is unable to load root certificates",
			Fix:      injectFix,
		}
	}
	if caller.Bundle.flaw != "" {
		return nil, &diagnosis.Finding{
			Reason:   diagnosis.CABundleInvalid,
			Cause:    "the API server cannot read the caBundle of " + caller.Name,
			Evidence: caller.Bundle.flaw,
			Fix:      "set caBundle to the CA's certificate as plain PEM, encoded in base64 once",
		}
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		if certificate != nil {
			intermediates.AddCert(certificate)
		}
	}
	paths, err := chain[0].Verify(x509.VerifyOptions{
		DNSName: caller.ServerName, Roots: caller.Bundle.pool, Intermediates: intermediates, CurrentTime: now,
	})
	if err != nil {
		finding := explain(err, chain, caller, now)
		finding.Err = err
		return nil, finding
	}
	return paths, nil
}

func explain(err error, chain []*x509.Certificate, caller Caller, now time.Time) *diagnosis.Finding {
	var invalid x509.CertificateInvalidError
	isInvalid := errors.As(err, &invalid)
	if isInvalid && invalid.Reason == x509.Expired {
		if finding := Dates(invalid.Cert, now); finding != nil {
			if invalid.Cert != chain[0] {
				finding.Cause += ", and " + caller.Name + " relies on it"
			}
			return finding
		}
	}
	switch {
	case errors.As(err, new(x509.HostnameError)):
		return &diagnosis.Finding{
			Reason:   diagnosis.WrongName,
			Cause:    fmt.Sprintf("the certificate is not valid for %s, which %s calls", caller.ServerName, caller.Name),
			Evidence: "its subject alternative names are: " + plaintext.List(names(chain[0])),
			Fix:      fmt.Sprintf("add %s to the certificate's dnsNames (the common name does not count), or correct the entry's Service", caller.ServerName),
		}
	case caller.Bundle.pool == nil:
		return &diagnosis.Finding{
			Reason:   diagnosis.CABundleEmpty,
			Cause:    "the caBundle of " + caller.Name + " is empty",
			Evidence: "the system's roots, which apply instead, do not trust " + Describe(chain[0]),
			Fix:      injectFix,
		}
	case isInvalid:
		return &diagnosis.Finding{
			Reason:   diagnosis.CertificateInvalid,
			Cause:    caller.Name + " cannot accept the chain for a server",
			Evidence: err.Error(),
			Fix:      "issue the certificate with the usage server auth, from a CA whose constraints allow it",
		}
	}
	return &diagnosis.Finding{
		Reason: diagnosis.UnknownAuthority,
		Cause:  "the caBundle of " + caller.Name + " does not trust the certificate",
		Evidence: fmt.Sprintf("%v; the server presents %s, issued by %q; the bundle holds %s",
			err, Describe(chain[0]), chain[0].Issuer, caller.Bundle),
		Fix: injectFix,
	}
}

// Dates reports a certificate that is not valid at the given time.
func Dates(certificate *x509.Certificate, now time.Time) *diagnosis.Finding {
	evidence := fmt.Sprintf("it is valid from %s to %s", Stamp(certificate.NotBefore), Stamp(certificate.NotAfter))
	switch {
	case now.After(certificate.NotAfter):
		return &diagnosis.Finding{
			Reason:   diagnosis.CertificateExpired,
			Cause:    "the certificate " + Describe(certificate) + " has expired",
			Evidence: evidence,
			Fix:      "renew it, and check why its issuer did not",
		}
	case now.Before(certificate.NotBefore):
		return &diagnosis.Finding{
			Reason:   diagnosis.CertificateNotYetValid,
			Cause:    "the certificate " + Describe(certificate) + " is not valid yet",
			Evidence: evidence,
			Fix:      "wait, or compare the clocks of the issuer and of this node",
		}
	}
	return nil
}
