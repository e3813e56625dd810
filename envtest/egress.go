package envtest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// maxSocketPath is the shortest limit among the systems that envtest runs on.
const maxSocketPath = 103

// egress is the Unix socket on which the API server asks, with HTTP CONNECT,
// for each connection to a Service. It is where konnectivity would be.
type egress struct {
	dir     string
	network *network
	tasks   *tasks
}

func startEgress(network *network, tasks *tasks) (*egress, error) {
	parent := os.TempDir()
	if len(parent)+len("/routed-4294967295/socket") > maxSocketPath {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "routed-")
	if err != nil {
		return nil, err
	}
	e, socket := &egress{dir: dir, network: network, tasks: tasks}, filepath.Join(dir, "socket")
	if err := os.WriteFile(e.configFile(), fmt.Appendf(nil, egressConfig, socket), 0o600); err != nil {
		return nil, errors.Join(err, e.removeFiles())
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, errors.Join(err, e.removeFiles())
	}
	context.AfterFunc(tasks.ctx, func() { _ = listener.Close() })
	tasks.start(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if !tasks.start(func() { e.tunnel(conn) }) {
				_ = conn.Close()
			}
		}
	})
	return e, nil
}

func (e *egress) configFile() string { return filepath.Join(e.dir, "egress.yaml") }

func (e *egress) removeFiles() error { return os.RemoveAll(e.dir) }

func (e *egress) tunnel(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(e.tasks.ctx, func() { _ = conn.Close() })()

	// The API server sends no more until it has the reply, so the buffer loses nothing.
	request, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return
	}
	circuit, err := e.network.connect(e.tasks.ctx, nil, request.RequestURI)
	if err != nil {
		// The reason phrase ends up in the error that the API server's client gets.
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 502 %v\r\nContent-Length: 0\r\n\r\n", err)
		return
	}
	_, _ = fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
	circuit.relay(e.tasks.ctx, conn)
}

var proxyVariables sync.Mutex

// exemptServicesFromProxy keeps an API server that starts before restore is
// called from sending webhook calls to the machine's HTTPS proxy. It inherits
// this process's variables, and stock envtest offers no other way to set them.
func exemptServicesFromProxy() (restore func()) {
	if os.Getenv("HTTPS_PROXY") == "" && os.Getenv("https_proxy") == "" {
		return func() {}
	}
	proxyVariables.Lock()
	before, wasSet := os.LookupEnv("NO_PROXY")
	_ = os.Setenv("NO_PROXY", before+","+os.Getenv("no_proxy")+",.svc")
	return func() {
		defer proxyVariables.Unlock()
		if wasSet {
			_ = os.Setenv("NO_PROXY", before)
		} else {
			_ = os.Unsetenv("NO_PROXY")
		}
	}
}
