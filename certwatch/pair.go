package certwatch

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

// pair is a key and its chain. It never changes.
type pair struct {
	tls *tls.Certificate
	// chain has at least the leaf.
	chain []*x509.Certificate
	// flaw is about a later block of the chain that cannot be parsed. The stock
	// server loads such a pair, and its callers then reject it.
	flaw *diagnosis.Finding
}

func (p *pair) leaf() *x509.Certificate { return p.chain[0] }

// is compares whole chains. The key follows from the leaf.
func (p *pair) is(certificate *tls.Certificate) bool {
	return p != nil && slices.EqualFunc(p.tls.Certificate, certificate.Certificate, bytes.Equal)
}

// reading is what a source holds: a pair, or why it has none. The zero value
// means that it has not been read.
type reading struct {
	pair  *pair
	fault *diagnosis.Finding
}

// document is PEM, and the name under which the user knows it.
type document struct {
	name string
	data []byte
}

func parsePair(cert, key document) reading {
	for _, part := range []document{cert, key} {
		if len(part.data) > certchain.MaxPEMSize {
			return invalid(part.name, certchain.TooLarge)
		}
		if len(bytes.TrimSpace(certchain.StripByteOrderMarks(part.data))) == 0 {
			return missing(part.name+" is empty", "", issuerFix)
		}
	}
	cleanCert := document{cert.name, certchain.StripByteOrderMarks(cert.data)}
	cleanKey := document{key.name, certchain.StripByteOrderMarks(key.data)}
	certificate, err := tls.X509KeyPair(cleanCert.data, cleanKey.data)
	if err != nil {
		// A mark may hide a stray block from the stock server, which then loads the rest.
		var rawErr error
		if certificate, rawErr = tls.X509KeyPair(cert.data, key.data); rawErr != nil {
			return explainPair(err, cleanCert, cleanKey)
		}
	}
	return readChain(&certificate, cert.name)
}

func readChain(certificate *tls.Certificate, name string) reading {
	loaded := &pair{tls: certificate}
	for i, der := range certificate.Certificate {
		parsed, err := x509.ParseCertificate(der)
		if err == nil {
			loaded.chain = append(loaded.chain, parsed)
			continue
		}
		broken := invalid(name, fmt.Sprintf("certificate %d of the chain cannot be parsed: %v", i+1, err))
		if i == 0 {
			return broken
		}
		loaded.flaw = broken.fault
	}
	return reading{pair: loaded}
}

// explainPair quotes crypto/tls only where its error cannot hold any of the input.
func explainPair(err error, cert, key document) reading {
	leaf, certBlocks := findBlock(cert.data, "CERTIFICATE")
	keyBlock, keyBlocks := findBlock(key.data, "PRIVATE KEY")
	switch {
	case certBlocks == 0:
		return invalid(cert.name, certchain.WhyNotPEM(cert.data))
	case keyBlocks == 0:
		return invalid(key.name, certchain.WhyNotPEM(key.data))
	case leaf == nil:
		return invalid(cert.name, "it has no CERTIFICATE block; it may be a request, or swapped with the key")
	case keyBlock == nil:
		return invalid(key.name, "it has no PRIVATE KEY block; it may be a public key or a certificate")
	case keyBlock.Type == "ENCRYPTED PRIVATE KEY", strings.Contains(keyBlock.Headers["Proc-Type"], "ENCRYPTED"):
		return invalid(key.name, "it is encrypted with a passphrase")
	case keyBlock.Type == "OPENSSH PRIVATE KEY":
		return invalid(key.name, "it is in OpenSSH's format")
	}
	parsed, leafErr := x509.ParseCertificate(leaf.Bytes)
	switch {
	case leafErr != nil:
		return invalid(cert.name, leafErr.Error())
	case strings.Contains(err.Error(), "does not match"):
		return reading{fault: &diagnosis.Finding{
			Reason:   diagnosis.KeyMismatch,
			Cause:    fmt.Sprintf("%s is not the key of %s", key.name, cert.name),
			Evidence: fmt.Sprintf("%v; the first certificate is %s", err, certchain.Describe(parsed)),
			Fix:      "write the key and its certificate together, with the leaf first in the chain",
			Err:      err,
		}}
	}
	return invalid(key.name, err.Error())
}

// findBlock returns the first block of a type, and how many blocks it read.
func findBlock(data []byte, blockType string) (found *pem.Block, read int) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		// Only keys come with a prefix, such as RSA.
		if read++; block.Type == blockType || (blockType != "CERTIFICATE" && strings.HasSuffix(block.Type, " "+blockType)) {
			return block, read
		}
	}
	return nil, read
}

const issuerFix = "check that the certificate has been issued; it is loaded as soon as it appears"

func missing(cause, evidence, fix string) reading {
	return reading{fault: &diagnosis.Finding{Reason: diagnosis.CertificateMissing, Cause: cause, Evidence: evidence, Fix: fix}}
}

func invalid(name, evidence string) reading {
	return reading{fault: &diagnosis.Finding{
		Reason:   diagnosis.CertificateInvalid,
		Cause:    name + " cannot be used",
		Evidence: evidence,
		Fix:      "provide plain PEM: the chain with its leaf first, and an unencrypted RSA, ECDSA or Ed25519 key",
	}}
}
