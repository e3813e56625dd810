package envtest

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
)

// circuit is an open connection to a server, and what can break it.
type circuit struct {
	server net.Conn
	link   *link
	// serverAlive ends when the server's process does.
	serverAlive context.Context
}

// relay carries bytes between client and the server until both are done, either dies, or the link is cut.
func (c *circuit) relay(clientAlive context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(clientAlive)
	defer cancel()
	defer context.AfterFunc(c.serverAlive, cancel)()

	var directions sync.WaitGroup
	for _, ends := range [][2]net.Conn{{client, c.server}, {c.server, client}} {
		directions.Add(1)
		go func() {
			defer directions.Done()
			c.forward(ctx, ends[0], ends[1])
		}()
	}
	go func() {
		directions.Wait()
		cancel()
	}()

	c.link.waitUntilCut(ctx)
	cancel()
	_, _ = client.Close(), c.server.Close()
	directions.Wait()
}

func (c *circuit) forward(ctx context.Context, from, to net.Conn) {
	buffer := make([]byte, 16<<10)
	for {
		n, readErr := from.Read(buffer)
		if c.link.pass(ctx) != nil || ctx.Err() != nil || c.serverAlive.Err() != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
		if readErr != nil {
			if half, ok := to.(interface{ CloseWrite() error }); ok && errors.Is(readErr, io.EOF) {
				_ = half.CloseWrite()
			} else {
				_ = to.Close()
			}
			return
		}
	}
}
