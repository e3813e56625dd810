package selfprobe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/webhookready/webhookready/internal/certchain"
)

// Handshake completes TLS with the target and hangs up. It returns the chain
// that the server presented whenever it saw one, even with an error.
func Handshake(ctx context.Context, target Target) ([]*x509.Certificate, error) {
	target, err := target.withDefaults()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, target.Timeout)
	defer cancel()

	call := &call{target: target}
	conn, err := call.connect(ctx)
	if err == nil {
		defer func() { _ = conn.Close() }()
		if call.seen().askedForCertificate {
			err = awaitRejection(ctx, conn)
		}
	}
	if err != nil {
		return call.seen().chain, call.explain(err)
	}
	return call.seen().chain, nil
}

// awaitRejection learns whether the server minds the lack of a client
// certificate, which under TLS 1.3 it says only after the client has finished.
func awaitRejection(ctx context.Context, conn *tls.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.NetConn().Close() })()
	// It makes a content server hang up. If it fails, the read says why.
	_ = conn.CloseWrite()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) && ctx.Err() == nil {
		return err
	}
	return nil
}

// call is one attempt to reach a target.
type call struct {
	target Target

	// mu is needed because an HTTP transport dials on a goroutine of its own.
	mu       sync.Mutex
	progress progress
}

// progress is how far a call got, which says more than its error does.
type progress struct {
	connected           bool
	chain               []*x509.Certificate
	askedForCertificate bool
	// status is that of the last reply, or zero.
	status int
}

func (c *call) note(change func(*progress)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.progress)
}

func (c *call) seen() progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress
}

func (c *call) connect(ctx context.Context) (*tls.Conn, error) {
	raw, err := c.target.Dial(ctx, "tcp", c.target.Address)
	if err != nil {
		return nil, err
	}
	c.note(func(p *progress) { p.connected = true })
	conn := tls.Client(raw, &tls.Config{
		ServerName:         c.target.ServerName,
		MinVersion:         tls.VersionTLS12,
		NextProtos:         []string{"http/1.1"},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection verifies, and keeps the chain if that fails.
		VerifyConnection:   c.verify,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			c.note(func(p *progress) { p.askedForCertificate = true })
			return &tls.Certificate{}, nil
		},
	})
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func (c *call) verify(state tls.ConnectionState) error {
	c.note(func(p *progress) { p.chain = state.PeerCertificates })
	if c.target.Insecure {
		return nil
	}
	caller := certchain.Caller{
		Name: "the call to " + c.target.Address, ServerName: c.target.ServerName, Bundle: certchain.ParseBundle(c.target.CABundle),
	}
	if _, fault := certchain.Verify(state.PeerCertificates, caller, time.Now()); fault != nil {
		return fault
	}
	return nil
}

// host is what the API server would put in the URL.
func (c *call) host() string {
	_, port, _ := net.SplitHostPort(c.target.Address) // withDefaults has checked it.
	return net.JoinHostPort(c.target.ServerName, port)
}
