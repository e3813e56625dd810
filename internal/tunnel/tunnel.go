// Package tunnel opens connections to a pod through the API server's
// port-forward, with no local listener.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	spdystream "k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
)

const (
	// reasonWait is how long the runtime gets to say why it closed a connection.
	reasonWait = 500 * time.Millisecond
	// maxReasonLength bounds what is read of that reason.
	maxReasonLength = 4096
)

// Tunnel carries any number of connections to one pod.
type Tunnel struct {
	streams  httpstream.Connection
	requests atomic.Int64
	closed   atomic.Bool
}

// Open upgrades a request to the pod's portforward subresource at location.
// Like kubectl, it tries WebSocket and then SPDY.
func Open(ctx context.Context, config *rest.Config, location *url.URL) (*Tunnel, error) {
	dialer, err := newDialer(ctx, config, location)
	if err != nil {
		return nil, err
	}

	streams, err := await(ctx, func() (httpstream.Connection, error) {
		streams, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		return streams, err
	})
	if err != nil {
		return nil, err
	}
	return &Tunnel{streams: streams}, nil
}

// await gives a context to a call that takes none. What it opens too late is closed.
func await[T io.Closer](ctx context.Context, open func() (T, error)) (none T, err error) {
	type result struct {
		opened T
		err    error
	}
	results := make(chan result)
	go func() {
		opened, err := open()
		select {
		case results <- result{opened, err}:
		case <-ctx.Done():
			if err == nil {
				_ = opened.Close()
			}
		}
	}()
	select {
	case got := <-results:
		return got.opened, got.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func newDialer(ctx context.Context, config *rest.Config, location *url.URL) (httpstream.Dialer, error) {
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	options := spdystream.RoundTripperConfig{TLS: tlsConfig, Proxier: config.Proxy}
	if config.Dial != nil {
		// client-go's own constructors would go around the config's dialer.
		options = spdystream.RoundTripperConfig{UpgradeTransport: &http.Transport{DialContext: config.Dial, TLSClientConfig: tlsConfig}}
	}
	upgrader, err := spdystream.NewRoundTripperWithConfig(options)
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(config, upgrader)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, location)
	if config.Dial != nil {
		return plain, nil
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialer(location, config)
	if err != nil {
		return nil, err
	}
	return portforward.NewFallbackDialer(websocket, plain, func(error) bool { return ctx.Err() == nil }), nil
}

// Close ends every connection of the tunnel.
func (t *Tunnel) Close() {
	t.closed.Store(true)
	_ = t.streams.Close()
}

// Dial connects to the address's port on the pod's loopback interface. If
// nothing listens there, the first read or write says so.
func (t *Tunnel) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	request := strconv.FormatInt(t.requests.Add(1), 10)
	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, request)
		stream, err := t.createStream(ctx, headers)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBroken, err)
		}
		return stream, nil
	}
	reasons, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	_ = reasons.Close() // Only our direction, which is unused.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}

	// A stream's deadlines would apply to the whole tunnel; a pipe has its own.
	near, far := net.Pipe()
	c := &conn{Conn: near, explained: make(chan struct{})}
	go func() {
		c.reason, _ = io.ReadAll(io.LimitReader(reasons, maxReasonLength))
		close(c.explained)
		if len(c.reason) > 0 {
			_ = far.Close()
		}
	}()
	go func() {
		_, _ = io.Copy(far, data)
		_ = far.Close()
	}()
	go func() {
		_, _ = io.Copy(data, far)
		_ = data.Close()
	}()
	return c, nil
}

func (t *Tunnel) createStream(ctx context.Context, headers http.Header) (httpstream.Stream, error) {
	// On a closed connection, CreateStream would wait 30 s for a reply.
	if t.closed.Load() {
		return nil, net.ErrClosed
	}
	return await(ctx, func() (httpstream.Stream, error) { return t.streams.CreateStream(headers) })
}

// ErrBroken marks a failure of the tunnel, which says nothing about the pod.
var ErrBroken = errors.New("the port-forward broke")

// conn replaces a bare end of stream with the container runtime's reason for it.
type conn struct {
	net.Conn
	explained chan struct{}
	reason    []byte
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	return n, c.explain(err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *conn) explain(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	select {
	case <-c.explained:
		if len(c.reason) > 0 {
			return errors.New(string(c.reason))
		}
	case <-time.After(reasonWait):
	}
	return err
}
