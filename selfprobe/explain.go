package selfprobe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"

	"github.com/webhookready/webhookready/diagnosis"
)

type advice struct{ cause, fix string }

// advices hold a cause with a place for the address.
var advices = map[diagnosis.Reason]advice{
	diagnosis.ConnectionRefused: {
		"%s refuses connections",
		"check that the server listens on that port and address; behind a Service, check its targetPort and that it has a ready endpoint",
	},
	diagnosis.Timeout: {
		"%s did not answer in time",
		"check that kube-proxy has caught up, that no firewall or NetworkPolicy drops the pod's port, and that the handler is not stuck",
	},
	diagnosis.NoRoute: {
		"%s cannot be reached",
		"check the routes, the address family, and firewalls that reject the pod's port",
	},
	diagnosis.TLSHandshakeFailed: {
		"%s does not complete a TLS handshake",
		"check that the port is the webhook's, that the server has a certificate, and that it allows TLS 1.2 and HTTP/1.1",
	},
	diagnosis.CertificateInvalid: {
		"%s presents a certificate that cannot be used",
		"issue the certificate again, and check each block of its chain",
	},
	diagnosis.ClientCertificateRequired: {
		"%s demands a client certificate",
		"give the API server one in its admission kubeconfig, or unset ClientCAName; conversion calls never carry one",
	},
	diagnosis.PathNotFound: {
		"%s has no handler",
		"register the webhook with the server, or correct the entry's path",
	},
	diagnosis.BadReview: {
		"%s gives a reply that the API server would reject",
		"check that the path belongs to this kind of webhook, and correct the handler as the evidence says",
	},
	diagnosis.CallFailed: {
		"the call to %s failed",
		"look for the same moment in the server's log",
	},
}

func (c *call) explain(err error) error {
	// The verifier's own finding says more than the layers around it.
	if finding := new(diagnosis.Finding); errors.As(err, &finding) {
		return finding
	}
	if errors.As(err, new(*http.MaxBytesError)) {
		return c.badReview(fmt.Errorf("the reply is larger than this probe's limit of %d MiB", maxReplySize>>20))
	}
	seen := c.seen()
	if seen.status != 0 && !successful(seen.status) {
		err = fmt.Errorf("status %d: %w", seen.status, err)
	}
	return c.finding(reasonFor(err, seen), err)
}

func (c *call) badReview(err error) error { return c.finding(diagnosis.BadReview, err) }

func (c *call) finding(reason diagnosis.Reason, err error) error {
	advice, known := advices[reason]
	if !known {
		advice = advices[diagnosis.CallFailed]
	}
	where := c.target.Address
	if reason == diagnosis.PathNotFound || reason == diagnosis.BadReview {
		where += path.Join("/", c.target.Path)
	}
	return &diagnosis.Finding{Reason: reason, Cause: fmt.Sprintf(advice.cause, where), Evidence: err.Error(), Fix: advice.fix, Err: err}
}

// successful is client-go's range.
func successful(status int) bool {
	return status >= http.StatusOK && status <= http.StatusPartialContent
}

// reasonFor reads the text only of errors that cannot quote a reply.
func reasonFor(err error, seen progress) diagnosis.Reason {
	var network net.Error
	switch {
	case errors.Is(err, context.Canceled):
		return diagnosis.CallFailed
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, &network) && network.Timeout():
		return diagnosis.Timeout
	case seen.status == http.StatusNotFound:
		return diagnosis.PathNotFound
	case successful(seen.status):
		return diagnosis.BadReview
	case seen.status != 0:
		return diagnosis.CallFailed
	case seen.askedForCertificate && !errors.Is(err, io.EOF):
		// The alert differs by TLS version, and a reset can overtake it. An orderly close is no rejection.
		return diagnosis.ClientCertificateRequired
	}
	reason := Classify(err.Error())
	if reason == diagnosis.CallFailed && seen.connected && seen.chain == nil {
		return diagnosis.TLSHandshakeFailed
	}
	return reason
}
