package proof_test

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// world is a cluster in virtual time: one Service, its EndpointSlice controller,
// two proxies, and the pods' kubelet. Every component acts on a copy that lags.
type world struct {
	random *rand.Rand
	now    time.Time
	agenda agenda
	events int

	canary, strict bool
	probePeriod    time.Duration
	watchLag       time.Duration
	// skew is how far the API server's clock is ahead of the pods'.
	skew time.Duration
	// cut breaks the Service's routes. outage takes the API server away.
	cut, outage bool

	service     proof.Service
	version     int
	servedSince time.Time
	heldAt      time.Time
	endpoints   []webhooks.Endpoint
	// slices is the EndpointSlice controller's queue.
	slices             stream
	apiProxy, ownProxy proxy
	pods               []*pod
	podCount           int

	openings  int
	lastWrite time.Time
	// troubles counts what the schedule has done to the cluster.
	troubles  int
	violation error
}

type proxy struct {
	stream
	lag       time.Duration
	endpoints []webhooks.Endpoint
}

type event struct {
	at    time.Time
	order int
	run   func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || (a[i].at.Equal(a[j].at) && a[i].order < a[j].order)
}
func (a *agenda) Push(item any) { *a = append(*a, item.(event)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (w *world) after(delay time.Duration, run func()) {
	w.events++
	heap.Push(&w.agenda, event{w.now.Add(delay), w.events, run})
}

func (w *world) runFor(duration time.Duration) {
	end := w.now.Add(duration)
	for w.violation == nil && len(w.agenda) > 0 && !w.agenda[0].at.After(end) {
		next := heap.Pop(&w.agenda).(event)
		w.now = next.at
		next.run()
	}
	w.now = end
}

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit) + 1))
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) require(holds bool, format string, args ...any) {
	if !holds && w.violation == nil {
		w.violation = fmt.Errorf("at %s: %s", w.now.Sub(epoch), fmt.Sprintf(format, args...))
	}
}

// stream keeps its own events in order. Different streams overtake each other.
type stream struct{ last time.Time }

func (w *world) send(s *stream, lag time.Duration, deliver func()) {
	delay := max(w.upTo(lag), s.last.Sub(w.now))
	s.last = w.now.Add(delay)
	w.after(delay, deliver)
}

// changeService stores a new version, and tells everybody who watches.
func (w *world) changeService(ownership gate.Ownership) {
	w.version++
	w.service = proof.Service{
		Service:   newService(string(w.service.UID), strconv.Itoa(w.version), w.service.CreationTimestamp.Time),
		Ownership: ownership,
	}
	for _, pod := range w.pods {
		if pod.process != nil {
			pod.process.sendService(w.service)
		}
	}
	w.syncEndpoints()
}

func (w *world) createService() {
	w.service.Service = newService("uid"+strconv.Itoa(w.version), "", w.now.Add(w.skew))
	w.changeService(gate.Ownership{User: w.service.Ownership.User})
}

func (w *world) syncEndpoints() {
	published := w.service.Ownership.Held || w.service.Ownership.User == gate.Published
	var endpoints []webhooks.Endpoint
	for _, pod := range w.pods {
		endpoints = append(endpoints, webhooks.Endpoint{
			Service: "hook", Pod: pod.name, PodUID: types.UID(pod.name), IP: pod.ip, Port: 9443,
			Serving: pod.ready, Terminating: pod.terminating, Ready: published || (pod.ready && !pod.terminating),
		})
	}
	w.send(&w.slices, 200*time.Millisecond, func() {
		if !slices.ContainsFunc(w.endpoints, isServing) {
			w.servedSince = w.now
		}
		w.endpoints = endpoints
		for _, proxy := range []*proxy{&w.apiProxy, &w.ownProxy} {
			w.send(&proxy.stream, proxy.lag, func() { proxy.endpoints = endpoints })
		}
		for _, pod := range w.pods {
			if pod.process != nil {
				pod.process.sendEndpoints(endpoints)
			}
		}
	})
}

func isServing(endpoint webhooks.Endpoint) bool { return endpoint.Serving }

// dial reports whether a call through the proxy reaches a pod that answers.
func (w *world) dial(through *proxy) bool {
	targets := slices.DeleteFunc(slices.Clone(through.endpoints), func(e webhooks.Endpoint) bool { return !e.Ready })
	if len(targets) == 0 {
		targets = slices.DeleteFunc(slices.Clone(through.endpoints), func(e webhooks.Endpoint) bool { return !e.Serving })
	}
	return !w.cut && len(targets) > 0 && w.listens(pick(w, targets...).Address())
}

func (w *world) listens(address string) bool {
	return slices.ContainsFunc(w.pods, func(pod *pod) bool {
		return address == pod.ip+":9443" && pod.process != nil && !pod.process.lacksCertificate
	})
}

// write is the API server's side of gate.Write.
func (w *world) write(attempt proof.Attempt) *diagnosis.Finding {
	if w.outage {
		return apiDown
	}
	if attempt.Action == gate.Rehearse || attempt.Owner != w.service.UID || attempt.Version != w.service.ResourceVersion {
		return nil
	}
	ownership := w.service.Ownership
	w.require(attempt.Action == gate.Release || ownership.User == gate.Unset, "opened a Service on which the user has set a value")
	w.require(attempt.Action == gate.Open || ownership.Held, "released a field that the library does not own")
	if ownership.Held = attempt.Action == gate.Open; ownership.Held {
		w.openings++
		w.heldAt, ownership.HeldSince = w.now, w.now.Add(w.skew).Truncate(time.Second)
	}
	w.lastWrite = w.now
	w.changeService(ownership)
	return nil
}
