package readiness

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// peekSize is how much of a held call is read. The API server writes the
// fields that are needed before the objects, which may run to megabytes.
const peekSize = 16 << 10

// holding names the Services that send calls here only because the library opened them.
type holding struct {
	services []string
	// failClosed has the paths whose callers fail unless they retry.
	failClosed []string
	// ended is closed when this is no longer the current one.
	ended chan struct{}
}

// hold is called by one goroutine at a time.
func (f *front) hold(services []string, entries []webhooks.Entry) {
	var next *holding
	if len(services) > 0 {
		next = &holding{services: services, ended: make(chan struct{})}
		for _, entry := range entries {
			if !entry.FailOpen {
				next.failClosed = append(next.failClosed, entry.Path)
			}
		}
	}
	old := f.holding.Load()
	if old != nil && next != nil && slices.Equal(old.services, next.services) && slices.Equal(old.failClosed, next.failClosed) {
		return
	}
	f.holding.Store(next)
	if old != nil {
		close(old.ended)
	}
}

// holdingFor returns nil if calls by that name may pass.
func (f *front) holdingFor(serverName string) *holding {
	service, isService := webhooks.ParseServerName(serverName)
	if current := f.holding.Load(); current != nil && isService && slices.Contains(current.services, service.Name) {
		return current
	}
	return nil
}

// admitWhenReady keeps an opened Service from admitting anything early: the pod
// may have readiness checks that we know nothing of. It reports whether the
// call may go on, and otherwise has answered it.
func (f *front) admitWhenReady(w http.ResponseWriter, r *http.Request) bool {
	serverName := mark.CalledAs(r)
	current := f.holdingFor(serverName)
	if current == nil || !mustWait(peek(r), f.namespace, current.services) {
		return true
	}
	limit := time.NewTimer(f.callHold)
	defer limit.Stop()
	for ; current != nil; current = f.holdingFor(serverName) {
		select {
		case <-current.ended:
			continue
		case <-limit.C:
		case <-r.Context().Done():
		}
		heldCalls.WithLabelValues(strconv.Itoa(f.port), "refused").Inc()
		// The API server retries this, and on a new connection, which may reach another pod.
		// Under failurePolicy Ignore, retries would only stall a write that passes anyway.
		if slices.Contains(current.failClosed, r.URL.Path) {
			w.Header().Set("Retry-After", "1")
		}
		w.Header().Set("Connection", "close")
		http.Error(w, "the webhook's pod is not Ready yet", http.StatusServiceUnavailable)
		return false
	}
	heldCalls.WithLabelValues(strconv.Itoa(f.port), "answered").Inc()
	return true
}

// subject is what a review is about. It is empty for a conversion, or for anything unreadable.
type subject struct {
	resource                     metav1.GroupVersionResource
	subResource, namespace, name string
}

// peek leaves the body as it was.
func peek(r *http.Request) subject {
	var head bytes.Buffer
	found := readSubject(json.NewDecoder(io.TeeReader(io.LimitReader(r.Body, peekSize), &head)))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&head, r.Body), r.Body}
	return found
}

func readSubject(decoder *json.Decoder) (found subject) {
	// members calls visit with each key of an object, until it returns false.
	members := func(visit func(key json.Token) bool) {
		if token, err := decoder.Token(); err != nil || token != json.Delim('{') {
			return
		}
		for decoder.More() {
			if key, err := decoder.Token(); err != nil || !visit(key) {
				return
			}
		}
	}
	members(func(key json.Token) bool {
		if key != "request" {
			return decoder.Decode(new(json.RawMessage)) == nil
		}
		members(func(key json.Token) bool {
			switch key {
			case "resource":
				return decoder.Decode(&found.resource) == nil
			case "subResource":
				return decoder.Decode(&found.subResource) == nil
			case "namespace":
				return decoder.Decode(&found.namespace) == nil
			case "name":
				return decoder.Decode(&found.name) == nil
			}
			return decoder.Decode(new(json.RawMessage)) == nil
		})
		return false
	})
	return found
}

// mustWait exempts the writes that this pod needs to become Ready, and leases,
// whose holders exit when a renewal is slow.
func mustWait(about subject, namespace string, services []string) bool {
	is := func(resource kube.Resource) bool {
		return about.resource.Group == resource.Group && about.resource.Resource == resource.Plural
	}
	switch {
	case about.resource.Resource == "", about.resource.Group == coordinationv1.GroupName:
		return false
	case about.namespace != namespace:
		return true
	case is(kube.Services):
		return !slices.Contains(services, about.name)
	case is(kube.Pods):
		return about.subResource != "status"
	}
	return !is(kube.EndpointSlices)
}
