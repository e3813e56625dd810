package faults_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// meshGreeting opens a connection from inside the mesh. No TLS record starts with it.
const meshGreeting = 'M'

// sidecar fronts the webhook port on the pod's IP. It lets calls from pods
// through, and answers the API server's with a handshake of its own.
type sidecar struct {
	handshake *tls.Config
	// exempt lets every call through.
	exempt atomic.Bool
}

// inject puts the sidecar into the site's next pod.
func (car *sidecar) inject(s *site) {
	needTwoLoopbackAddresses()
	port := make(chan int, 1)
	s.program.configure = func(c *envtest.Container, o *readiness.Options) {
		c.Webhook.Host = "127.0.0.1"
		port <- c.Webhook.Port
		dial := c.Dial
		o.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err == nil {
				_, _ = conn.Write([]byte{meshGreeting}) // A failure shows in the handshake.
			}
			return conn, err
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer GinkgoRecover()
		defer close(done)
		select {
		case number := <-port:
			car.serve(ctx, strconv.Itoa(number))
		case <-ctx.Done():
		}
	}()
	DeferCleanup(func() {
		stop()
		<-done
	})
}

func (car *sidecar) serve(ctx context.Context, port string) {
	// The routed environment reaches a pod's IP at the second loopback address.
	listener := must(net.Listen("tcp4", net.JoinHostPort("127.0.0.2", port)))
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		calls.Add(1)
		go func() {
			defer calls.Done()
			defer caller.Close()
			defer context.AfterFunc(ctx, func() { _ = caller.Close() })()
			car.answer(bufferedConn{caller, bufio.NewReader(caller)}, port)
		}()
	}
}

func (car *sidecar) answer(caller bufferedConn, port string) {
	switch first, err := caller.reader.Peek(1); {
	case err != nil:
		return
	case first[0] == meshGreeting:
		_, _ = caller.reader.Discard(1)
	case !car.exempt.Load():
		_ = tls.Server(caller, car.handshake).Handshake()
		return
	}
	server, err := net.Dial("tcp4", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer caller.Close()
		_, _ = io.Copy(caller, server)
	}()
	_, _ = io.Copy(server, caller)
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (b bufferedConn) Read(p []byte) (int, error) { return b.reader.Read(p) }
