package readiness

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/webhookready/webhookready/internal/mark"
)

// front sees every request before the user's mux does. In steady state that
// costs two atomic loads and a comparison.
type front struct {
	next     http.Handler
	port     int
	callHold time.Duration
	// mark and namespace are set before the server listens.
	mark      http.Handler
	namespace string

	holding atomic.Pointer[holding]
	drain   atomic.Pointer[traffic]
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == mark.Path {
		f.mark.ServeHTTP(w, r)
		return
	}
	if calls := f.drain.Load(); calls != nil {
		w.Header().Set("Connection", "close")
		defer calls.begin()()
	}
	if f.holding.Load() == nil || f.admitWhenReady(w, r) {
		f.next.ServeHTTP(w, r)
	}
}
