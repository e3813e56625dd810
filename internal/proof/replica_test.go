package proof_test

import (
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

type pod struct {
	name, ip                      string
	created                       time.Time
	ready, terminating, restarted bool
	// process is nil between a crash and the restart.
	process *process
}

// process runs a real machine against the world.
type process struct {
	*world
	pod     *pod
	machine *proof.Machine
	seen    proof.Observation
	plan    proof.Plan

	serviceWatch, endpointWatch stream
	// started is when it began; sighted, when its watches last became reliable.
	started, sighted time.Time
	lacksCertificate bool
	// answered has the kinds of call that really got through.
	answered map[proof.Kind]bool
	steps    int
}

func (w *world) addPod() {
	w.podCount++
	added := &pod{name: "pod" + strconv.Itoa(w.podCount), ip: "192.0.2." + strconv.Itoa(w.podCount), created: w.now.Add(w.skew)}
	w.pods = append(w.pods, added)
	w.after(w.upTo(time.Second), w.syncEndpoints)
	w.after(w.upTo(2*time.Second), func() { w.startProcess(added) })
}

func (w *world) removePod(gone *pod) {
	gone.process = nil
	w.pods = slices.DeleteFunc(w.pods, func(pod *pod) bool { return pod == gone })
	w.syncEndpoints()
}

func (w *world) startProcess(pod *pod) {
	if !slices.Contains(w.pods, pod) || pod.terminating {
		return
	}
	policy, entries := defaultPolicy(pod.name), []webhooks.Entry{validator}
	if policy.Strict = w.strict; w.canary {
		entries = append(entries, canaryEntry)
	}
	p := &process{
		world: w, pod: pod, machine: proof.New(policy), seen: goodObservation(entries...),
		started: w.now, sighted: w.now, answered: map[proof.Kind]bool{},
	}
	p.seen.Pod = synced(proof.Pod{UID: types.UID(pod.name), Labels: podLabels, IPs: []string{pod.ip}, Created: pod.created, Restarted: pod.restarted})
	pod.process = p
	if p.lacksCertificate = w.troubles > 0 && w.random.IntN(5) == 0; p.lacksCertificate {
		w.after(w.upTo(20*time.Second), func() { p.lacksCertificate = false; p.step() })
	}
	p.relist()
	p.step()
	w.after(w.upTo(w.probePeriod), p.probe)
}

func (p *process) alive() bool { return p.pod.process == p }

func (p *process) relist() {
	p.sendService(p.service)
	p.sendEndpoints(p.endpoints)
}

func (p *process) sendService(service proof.Service) {
	p.send(&p.serviceWatch, p.watchLag, func() {
		if p.seen.Services.Fault = apiDown; !p.outage {
			p.seen.Services = synced(service)
		}
		p.step()
	})
}

func (p *process) sendEndpoints(endpoints []webhooks.Endpoint) {
	p.send(&p.endpointWatch, p.watchLag, func() {
		if p.seen.Endpoints.Fault = apiDown; !p.outage {
			p.seen.Endpoints = synced(endpoints)
		}
		p.step()
	})
}

func (p *process) step() {
	if !p.alive() {
		return
	}
	p.seen.Certificate = certwatch.State{Chain: goodChain}
	if p.lacksCertificate {
		p.seen.Certificate = certwatch.State{Fault: &diagnosis.Finding{Reason: diagnosis.CertificateMissing}}
	}
	p.plan = p.machine.Step(p.seen, p.now)
	p.checkStep()
	for _, attempt := range p.plan.Attempts {
		p.after(time.Millisecond+p.upTo(30*time.Millisecond), func() { p.attempt(attempt) })
	}
	p.steps++
	current := p.steps
	p.after(p.plan.Wake.Sub(p.now), func() {
		if p.steps == current {
			p.step()
		}
	})
}

// attempt runs even if the process has died since: its request is on the wire.
func (p *process) attempt(attempt proof.Attempt) {
	var fault *diagnosis.Finding
	switch kind := attempt.Kind; {
	case kind == proof.Write:
		fault = p.write(attempt)
	case kind == proof.Canary && p.outage:
		fault = apiDown
	case kind == proof.Greet && !p.listens(attempt.Address),
		kind == proof.Call && !p.dial(&p.ownProxy),
		kind == proof.Canary && !p.dial(&p.apiProxy):
		fault = refused
	default:
		p.answered[kind] = true
	}
	reply := p.upTo(30 * time.Millisecond)
	if fault != nil && p.random.IntN(3) == 0 {
		reply = 2 * time.Second // It hung, and later attempts overtake it.
	}
	p.after(reply, func() {
		p.machine.Record(attempt, proof.Result{Fault: fault}, p.now)
		p.step()
	})
}

// probe is kubelet's. It stops at the first pass, after which checkStep demands that nothing changes.
func (p *process) probe() {
	switch {
	case !p.alive():
	case !p.plan.Ready:
		p.after(p.probePeriod, p.probe)
	default:
		p.checkFirstReady()
		p.seen.Passed = true
		p.step()
		p.after(p.upTo(300*time.Millisecond), func() {
			if p.alive() {
				p.pod.ready = true
				p.syncEndpoints()
			}
		})
	}
}

// crash may restart the process before kubelet has reported the pod unready.
func (p *process) crash() {
	pod := p.pod
	pod.process, pod.restarted = nil, true
	p.after(p.upTo(time.Second), func() {
		pod.ready = pod.process != nil && pod.process.seen.Passed
		p.syncEndpoints()
	})
	p.after(p.upTo(pick(p.world, time.Second, 40*time.Second)), func() { p.startProcess(pod) })
}

func (p *process) terminate() {
	p.pod.terminating, p.seen.Stopping = true, true
	p.syncEndpoints()
	p.step()
	drain := 2 * time.Second
	if p.seen.Passed {
		drain = 6 * time.Second
	}
	p.after(drain, func() { p.removePod(p.pod) })
}
