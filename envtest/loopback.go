package envtest

import (
	"context"
	"net"
	"runtime"
	"strconv"
)

// socketPair returns both ends of a TCP connection on loopback. Unlike
// net.Pipe it buffers, so a stalled relay looks like a stalled network.
func socketPair() (dialled, accepted net.Conn, err error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	if dialled, err = net.Dial("tcp4", listener.Addr().String()); err != nil {
		return nil, nil, err
	}
	for {
		if accepted, err = listener.Accept(); err != nil {
			_ = dialled.Close()
			return nil, nil, err
		}
		if accepted.RemoteAddr().String() == dialled.LocalAddr().String() {
			return dialled, accepted, nil
		}
		_ = accepted.Close() // A late call for the port's last owner.
	}
}

// reservedPort is a port that a server can bind, but that the system hands to
// nobody else: a connection that was accepted on it is still open.
type reservedPort struct {
	number int
	held   [2]net.Conn
}

func reservePort() (reservedPort, error) {
	dialled, accepted, err := socketPair()
	if err != nil {
		return reservedPort{}, err
	}
	return reservedPort{number: accepted.LocalAddr().(*net.TCPAddr).Port, held: [2]net.Conn{dialled, accepted}}, nil
}

func (p reservedPort) release() { _, _ = p.held[0].Close(), p.held[1].Close() }

// dialAsPodIP connects to a pod's port. Linux has a second loopback address, on
// which a server bound to 127.0.0.1 is out of reach, as it is on a real pod IP.
func dialAsPodIP(ctx context.Context, port int) (net.Conn, error) {
	host := "127.0.0.1"
	if runtime.GOOS == "linux" {
		host = "127.0.0.2"
	}
	return (&net.Dialer{}).DialContext(ctx, "tcp4", net.JoinHostPort(host, strconv.Itoa(port)))
}
