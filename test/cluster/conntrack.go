//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
)

// Knocks come from below the ephemeral range.
const firstKnockPort, knockPorts = 12_000, 20_000

var knocks atomic.Int32

// Knock makes a TCP connection to a ClusterIP and port, and closes it. Unlike Dial,
// it can poll a route that does not exist yet: it strands no port that others draw.
func (h *Host) Knock(ctx context.Context, address string) error {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{Port: firstKnockPort + int(knocks.Add(1))%knockPorts}}
	conn, err := h.dial(ctx, dialer, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// StrandedPorts counts this host's tracked connections to port 443 of a ClusterIP
// that no rule translated. See docs/limits.md.
func (h *Host) StrandedPorts(ctx context.Context, clusterIP string) (int, error) {
	entries, err := h.untranslated(ctx, "--dump", clusterIP)
	return strings.Count(entries, "SYN_SENT"), err
}

// FreeStrandedPorts does what two minutes would.
func (h *Host) FreeStrandedPorts(ctx context.Context, clusterIP string) error {
	// conntrack also fails when there is nothing to delete.
	_, deleteErr := h.untranslated(ctx, "--delete", clusterIP)
	left, err := h.StrandedPorts(ctx, clusterIP)
	if left > 0 {
		return errors.Join(fmt.Errorf("host %s still has %d stranded ports", h.Name, left), deleteErr)
	}
	return err
}

func (h *Host) untranslated(ctx context.Context, verb, clusterIP string) (string, error) {
	return Output(h.Command(ctx, "conntrack", verb, "--proto", "tcp", "--orig-dst", clusterIP, "--orig-port-dst", "443", "--reply-src", clusterIP))
}
