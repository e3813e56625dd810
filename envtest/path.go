package envtest

import (
	"sync"
	"time"
)

// Path is the way from one kind of caller to the Services and pods of one
// namespace: a kube-proxy and the network behind it.
type Path struct {
	link link

	mu      sync.Mutex
	lag     time.Duration
	applied routes
	pending []pendingRoutes
}

type pendingRoutes struct {
	seen   time.Time
	routes routes
}

// SetLag makes the proxy apply each change of a Service or its endpoints that
// much later. It covers changes that are waiting already, so a long lag freezes
// the proxy and zero thaws it. Open connections outlive their route.
func (p *Path) SetLag(lag time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catchUp(time.Now())
	p.lag = lag
}

// SetFault breaks or mends the path. A pod can always reach its own IP.
func (p *Path) SetFault(fault Fault) { p.link.set(fault) }

func (p *Path) observe(now time.Time, routes routes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, pendingRoutes{seen: now, routes: routes})
	p.catchUp(now)
}

func (p *Path) routesAt(now time.Time) routes {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catchUp(now)
	return p.applied
}

func (p *Path) catchUp(now time.Time) {
	for len(p.pending) > 0 && now.Sub(p.pending[0].seen) >= p.lag {
		p.applied, p.pending = p.pending[0].routes, p.pending[1:]
	}
}
