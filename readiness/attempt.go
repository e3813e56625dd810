package readiness

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/canary"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

const (
	// callTimeout is that of the canary entry.
	callTimeout = 2 * time.Second
	// boundTimeout is that of the stock check: a busy process is not a dead one.
	boundTimeout = 10 * time.Second
)

type outcome struct {
	attempt proof.Attempt
	result  proof.Result
}

// attempt does the I/O that the machine asked for.
func (p *prover) attempt(ctx context.Context, attempt proof.Attempt) proof.Result {
	target := selfprobe.Target{Address: attempt.Address, Dial: p.server.options.Dial, Timeout: callTimeout}
	if attempt.Entry.Service.Name != "" {
		target.ServerName = webhooks.ServerName(attempt.Entry.Service)
	}
	if attempt.Bound {
		target.Dial, target.Timeout = nil, boundTimeout
	}
	var result proof.Result
	switch attempt.Kind {
	case proof.Listen:
		result = p.listen(ctx, target)
	case proof.Greet:
		result = handshake(ctx, target)
	case proof.Call:
		target.Path, target.CABundle = mark.Path, attempt.Entry.CABundle
		result.Fault = callForMark(ctx, target)
	case proof.Canary:
		_, result.Fault = canary.Call(ctx, p.client, attempt.Entry, attempt.Service)
	case proof.Write:
		result.Fault = gate.Write(ctx, p.client, attempt.Service, attempt.Action)
	}
	return result
}

// handshake asks only whether something speaks TLS there. Trust is judged elsewhere.
func handshake(ctx context.Context, target selfprobe.Target) proof.Result {
	target.Insecure = true
	chain, err := selfprobe.Handshake(ctx, target)
	if diagnosis.ReasonOf(err) == diagnosis.ClientCertificateRequired {
		return proof.Result{Chain: chain, MutualTLS: true}
	}
	return proof.Result{Fault: asFinding(err), Chain: chain}
}

func (p *prover) listen(ctx context.Context, target selfprobe.Target) proof.Result {
	if target.ServerName == "" && p.server.webhook.Host == "" {
		target.ServerName = "127.0.0.1" // For an IP, TLS sends no name. Nor does the stock check.
	}
	before := p.watcher.State().Chain
	result := handshake(ctx, target)
	if result.Fault != nil || len(result.Chain) == 0 || p.ownCertificate.Load() {
		return result
	}
	// The certificate may have been replaced during the handshake.
	if leaf := result.Chain[0]; !startsWith(before, leaf) && !startsWith(p.watcher.State().Chain, leaf) {
		result.Fault = &diagnosis.Finding{
			Reason:   diagnosis.WrongCertificate,
			Cause:    fmt.Sprintf("another server answers on %s", target.Address),
			Evidence: fmt.Sprintf("its certificate is for %s, from %s", plaintext.List(leaf.DNSNames), leaf.Issuer),
			Fix:      "exempt the webhook port from a sidecar's interception, or choose a port that is free",
		}
	}
	return result
}

func startsWith(chain []*x509.Certificate, leaf *x509.Certificate) bool {
	return len(chain) > 0 && chain[0].Equal(leaf)
}

func callForMark(ctx context.Context, target selfprobe.Target) *diagnosis.Finding {
	nonce := mark.NewNonce()
	response, err := selfprobe.Admit(ctx, target, &admissionv1.AdmissionRequest{UID: types.UID(nonce), Operation: admissionv1.Connect})
	if fault := asFinding(err); fault != nil {
		if fault.Reason == diagnosis.PathNotFound {
			fault.Fix = canary.StrangerFix
		}
		return fault
	}
	if _, found := mark.Find(response.Warnings, nonce, target.ServerName); !found {
		return &diagnosis.Finding{
			Reason:   diagnosis.BadReview,
			Cause:    fmt.Sprintf("a server without this library answers on %s", target.Address),
			Evidence: "its reply to " + mark.Path + " lacks the mark",
			Fix:      canary.StrangerFix,
		}
	}
	return nil
}

func asFinding(err error) *diagnosis.Finding {
	if err == nil {
		return nil
	}
	finding := &diagnosis.Finding{Reason: diagnosis.CallFailed, Cause: "the call failed", Evidence: err.Error(), Err: err}
	errors.As(err, &finding)
	return finding
}
