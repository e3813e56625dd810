//go:build linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// Host is one of the cluster's two network namespaces.
type Host struct {
	// Name is that of its Node.
	Name string
	IP   netip.Addr

	namespace *os.File
	proxy     *daemon
}

func newHost(name string, ip netip.Addr) (*Host, error) {
	host := &Host{Name: name, IP: ip}
	err := onBorrowedThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return unsupported("making a network namespace, which takes CAP_SYS_ADMIN: %w", err)
		}
		host.namespace, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	return host, nil
}

// onBorrowedThread lets f change the thread's network namespace, and changes it back.
func onBorrowedThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	original, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer original.Close()
	err = f()
	if back := unix.Setns(int(original.Fd()), unix.CLONE_NEWNET); back != nil && err == nil {
		panic(fmt.Sprint("a thread is stuck in a host's network namespace: ", back))
	}
	return err
}

func (h *Host) enter(f func() error) error {
	return onBorrowedThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering host %s: %w", h.Name, err)
		}
		return f()
	})
}

func (h *Host) namespacePath() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), h.namespace.Fd())
}

// Dial connects from this host to an IP address and port.
func (h *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return h.dial(ctx, new(net.Dialer), network, address)
}

func (h *Host) dial(ctx context.Context, dialer *net.Dialer, network, address string) (conn net.Conn, err error) {
	// A name would be resolved and dialled on other threads, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("host %s dials only IP addresses, not %q: %w", h.Name, address, err)
	}
	err = h.enter(func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

func noProxy(*http.Request) (*url.URL, error) { return nil, nil }

// Command prepares a program that runs in this host's network.
func (h *Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--net=" + h.namespacePath(), "--", program}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// NFT runs an nftables script on this host.
func (h *Host) NFT(ctx context.Context, script string) error {
	return h.runScript(ctx, script, "nft", "--file", "-")
}

func (h *Host) runScript(ctx context.Context, script, program string, args ...string) error {
	cmd := h.Command(ctx, program, args...)
	cmd.Stdin = strings.NewReader(script)
	_, err := Output(cmd)
	return err
}

// FreezeProxy stops this host's kube-proxy, so that its Service rules go stale.
func (h *Host) FreezeProxy() error { return h.proxy.process.Signal(syscall.SIGSTOP) }

// ThawProxy lets kube-proxy catch up. It does nothing to one that is not frozen.
func (h *Host) ThawProxy() error { return h.proxy.process.Signal(syscall.SIGCONT) }

func (h *Host) close() error {
	if h == nil {
		return nil
	}
	return h.namespace.Close()
}
