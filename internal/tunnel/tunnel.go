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
}

// Open upgrades a request to the pod's portforward subresource at location.
// Like kubectl, it tries WebSocket and then SPDY.
func Open(ctx context.Context, config *rest.Config, location *url.URL) (*Tunnel, error) {
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialer(location, config)
	if err != nil {
		return nil, err
	}
	dialer := portforward.NewFallbackDialer(websocket,
		spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, location),
		func(error) bool { return ctx.Err() == nil })

	// The dialers take no context, so a late connection is closed behind the caller.
	type result struct {
		streams httpstream.Connection
		err     error
	}
	dialled := make(chan result)
	go func() {
		streams, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		select {
		case dialled <- result{streams, err}:
		case <-ctx.Done():
			if err == nil {
				_ = streams.Close()
			}
		}
	}()
	select {
	case got := <-dialled:
		if got.err != nil {
			return nil, got.err
		}
		return &Tunnel{streams: got.streams}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close ends every connection of the tunnel.
func (t *Tunnel) Close() { _ = t.streams.Close() }

// Dial connects to the address's port on the pod's loopback interface. If
// nothing listens there, the first read or write says so.
func (t *Tunnel) Dial(_ context.Context, _, address string) (net.Conn, error) {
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
		stream, err := t.streams.CreateStream(headers)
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
