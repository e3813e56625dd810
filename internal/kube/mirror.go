package kube

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/webhookready/webhookready/diagnosis"
)

// View is what a Mirror last saw.
type View[T any] struct {
	// Items are sorted by name, and shared: do not change them.
	Items []T
	// Synced is false until the first complete read.
	Synced bool
	// Polled means that a change may go unseen for minutes.
	Polled bool
	// Fault says why Items are absent or may be out of date.
	Fault *diagnosis.Finding
}

// Live reports whether Items are current.
func (v View[T]) Live() bool { return v.Synced && v.Fault == nil }

// Mirror keeps a projection of some objects up to date.
type Mirror[T any] struct {
	run     func(context.Context)
	changed func()
	refresh chan struct{}

	mu     sync.Mutex
	byName map[string]T
	view   View[T]
	// unsorted defers building view.Items until somebody reads them.
	unsorted bool
}

// Object is a pointer to a type that the API server's JSON decodes into.
type Object[W any] interface {
	*W
	GetName() string
	GetResourceVersion() string
}

// NewMirror follows q by list and watch. An object with a name is polled
// instead if only get is allowed. Objects for which project returns false are
// left out. changed must not block.
func NewMirror[W, T any, P Object[W]](c *Client, q Query, project func(*W) (T, bool), changed func()) *Mirror[T] {
	return newMirror(&follower[W, T, P]{client: c, query: q, project: project}, changed)
}

// NewPolledMirror is NewMirror for one object that may only ever be read by get.
func NewPolledMirror[W, T any, P Object[W]](c *Client, q Query, project func(*W) (T, bool), changed func()) *Mirror[T] {
	return newMirror(&follower[W, T, P]{client: c, query: q, project: project, getOnly: true}, changed)
}

func newMirror[W, T any, P Object[W]](f *follower[W, T, P], changed func()) *Mirror[T] {
	f.mirror = &Mirror[T]{run: f.follow, changed: changed, refresh: make(chan struct{}, 1), byName: map[string]T{}}
	return f.mirror
}

// Run blocks until ctx ends.
func (m *Mirror[T]) Run(ctx context.Context) { m.run(ctx) }

// Refresh ends the wait before the next poll or retry.
func (m *Mirror[T]) Refresh() {
	select {
	case m.refresh <- struct{}{}:
	default:
	}
}

// View does no I/O.
func (m *Mirror[T]) View() View[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unsorted {
		m.view.Items, m.unsorted = make([]T, 0, len(m.byName)), false
		for _, name := range slices.Sorted(maps.Keys(m.byName)) {
			m.view.Items = append(m.view.Items, m.byName[name])
		}
	}
	return m.view
}

// update runs change under the lock, and tells the owner if it made a difference.
func (m *Mirror[T]) update(change func() (different bool)) {
	m.mu.Lock()
	different := change()
	m.mu.Unlock()
	if different && m.changed != nil {
		m.changed()
	}
}

func (m *Mirror[T]) replace(byName map[string]T, polled bool) {
	m.update(func() bool {
		different := !m.view.Live() || m.view.Polled != polled || !reflect.DeepEqual(m.byName, byName)
		m.byName, m.unsorted, m.view.Synced, m.view.Fault = byName, true, true, nil
		m.view.Polled = polled
		return different
	})
}

func (m *Mirror[T]) set(name string, item T, keep bool) {
	m.update(func() bool {
		old, had := m.byName[name]
		if had == keep && (!keep || reflect.DeepEqual(old, item)) {
			return false
		}
		if m.unsorted = true; keep {
			m.byName[name] = item
		} else {
			delete(m.byName, name)
		}
		return true
	})
}

func (m *Mirror[T]) setFault(fault *diagnosis.Finding) {
	m.update(func() bool {
		old := m.view.Fault
		m.view.Fault = fault
		return (old == nil) != (fault == nil) || (old != nil && old.Reason != fault.Reason)
	})
}
