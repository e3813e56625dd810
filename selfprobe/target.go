package selfprobe

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
)

// defaultTimeout is the default of an admission entry's timeoutSeconds.
const defaultTimeout = 10 * time.Second

// DialFunc opens a connection, as [net.Dialer.DialContext] does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Kind is the kind of a webhook.
type Kind int

const (
	// Mutating is an admission webhook that may return a patch.
	Mutating Kind = iota
	// Validating is an admission webhook that may not.
	Validating
	// Conversion is a CRD's conversion webhook.
	Conversion
)

// Target is a webhook and the way to it. Only Address is required.
type Target struct {
	// Address is the host and port to dial.
	Address string
	// ServerName is the name that the certificate must have, which for a Service
	// is <name>.<namespace>.svc. It is never resolved. The default is the host
	// of Address.
	ServerName string
	// Path is the webhook's path.
	Path string
	// Kind decides whether [Admit] accepts a patch, and what [Checker] sends.
	Kind Kind
	// ReviewVersions are the entry's admissionReviewVersions or
	// conversionReviewVersions. The default is v1.
	ReviewVersions []string
	// CABundle is the PEM to verify against. Empty means the system's roots.
	CABundle []byte
	// Insecure accepts any certificate.
	Insecure bool
	// Dial replaces the default dialer.
	Dial DialFunc
	// Timeout bounds the whole call. The default is 10 seconds.
	Timeout time.Duration
}

func (t Target) withDefaults() (Target, error) {
	host, _, err := net.SplitHostPort(t.Address)
	if err != nil {
		return t, invalidOption("the target's Address is not a host and a port", err, "write it as in 127.0.0.1:9443")
	}
	t.ServerName = cmp.Or(t.ServerName, host, "localhost")
	if t.Kind == Conversion && len(bytes.TrimSpace(t.CABundle)) == 0 {
		t.CABundle = nil // The API server forgives a blank placeholder in a CRD alone.
	}
	if t.Timeout <= 0 {
		t.Timeout = defaultTimeout
	}
	if t.Dial == nil {
		t.Dial = new(net.Dialer).DialContext
	}
	return t, nil
}

// forReview fills in the defaults, and picks the first review version that the API server knows, as it does.
func (t Target) forReview() (_ Target, v1beta1 bool, err error) {
	if t, err = t.withDefaults(); err != nil || len(t.ReviewVersions) == 0 {
		return t, false, err
	}
	for _, version := range t.ReviewVersions {
		if version == "v1" || version == "v1beta1" {
			return t, version == "v1beta1", nil
		}
	}
	return t, false, invalidOption("the webhook accepts no known review version", fmt.Errorf("it lists %q", t.ReviewVersions), "list v1")
}

func invalidOption(cause string, err error, fix string) error {
	return &diagnosis.Finding{Reason: diagnosis.InvalidOption, Cause: cause, Evidence: err.Error(), Fix: fix, Err: err}
}
