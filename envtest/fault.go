package envtest

import (
	"context"
	"sync"
	"syscall"
)

// Fault is what a network does to traffic.
type Fault int

const (
	// NoFault lets traffic pass.
	NoFault Fault = iota
	// Refuse closes open connections, and fails new ones with "connection refused".
	Refuse
	// NoRoute closes open connections, and fails new ones with "no route to host".
	NoRoute
	// BlackHole stalls connections, open and new, until the fault is changed.
	BlackHole
)

// link is a stretch of network that can have a Fault. The zero value has none.
type link struct {
	mu      sync.Mutex
	fault   Fault
	changed chan struct{}
}

func (l *link) set(fault Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// state returns the fault, and a channel that is closed when it is next set.
func (l *link) state() (Fault, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.fault, l.changed
}

// pass returns nil once a packet can cross.
func (l *link) pass(ctx context.Context) error {
	for {
		fault, changed := l.state()
		if fault != BlackHole {
			return fault.err()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

// waitUntilCut returns when the link rejects traffic, or ctx ends.
func (l *link) waitUntilCut(ctx context.Context) {
	for {
		fault, changed := l.state()
		if fault.err() != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

func (f Fault) err() error {
	switch f {
	case Refuse:
		return syscall.ECONNREFUSED
	case NoRoute:
		return syscall.EHOSTUNREACH
	default:
		return nil
	}
}
