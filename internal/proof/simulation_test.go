package proof_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

const (
	// badDay is when troubles begin; each is over within longestTrouble.
	badDay         = 40 * time.Second
	longestTrouble = 70 * time.Second
	// recovery has one fruitless opening, and the slowest retry of a Ready pod.
	recovery = 2 * time.Minute
	// releaseSlack covers the watch's lag, a hung write, and conflicts with the user's writes.
	releaseSlack = 15 * time.Second
)

var _ = Describe("A simulated bad day", Label("simulation"), func() {
	It("keeps every invariant in every schedule", func() {
		schedules, err := strconv.Atoi(cmp.Or(os.Getenv("WEBHOOKREADY_SCHEDULES"), "200"))
		Expect(err).NotTo(HaveOccurred(), "WEBHOOKREADY_SCHEDULES must be a number")
		var group errgroup.Group
		var openings, troubles, violations atomic.Int64
		group.SetLimit(runtime.GOMAXPROCS(0))
		for seed := 0; seed < schedules && violations.Load() == 0; seed++ {
			group.Go(func() error {
				w := simulate(uint64(seed))
				openings.Add(int64(w.openings))
				troubles.Add(int64(w.troubles))
				if w.violation == nil {
					return nil
				}
				violations.Add(1)
				return errors.Join(fmt.Errorf("seed %d", seed), w.violation)
			})
		}
		Expect(group.Wait()).To(Succeed())
		Expect(openings.Load()).To(BeNumerically(">", schedules/2), "the schedules must exercise the gate")
		AddReportEntry("simulated", fmt.Sprintf("%d schedules, %d troubles, %d openings", schedules, troubles.Load(), openings.Load()))
	})
})

func simulate(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	w.canary, w.strict = pick(w, true, true, false), pick(w, false, false, false, true)
	w.probePeriod = pick(w, time.Second, time.Second, 10*time.Second)
	w.watchLag = pick(w, 20*time.Millisecond, 300*time.Millisecond, 2*time.Second)
	w.apiProxy.lag, w.ownProxy.lag = pick(w, time.Second, 5*time.Second), pick(w, 50*time.Millisecond, 3*time.Second)
	w.service.Ownership.User = pick(w, gate.Unset, gate.Unset, gate.Unset, gate.Unset, gate.Published, gate.Pinned)
	// A pod whose clock is far ahead takes a peer's fresh opening for a forgotten one.
	if w.skew = pick(w, 0, 0, -time.Hour, time.Hour); w.skew < 0 {
		w.troubles++
	}
	w.createService()
	if w.service.Ownership.User == gate.Unset && w.random.IntN(5) == 0 { // A pod was killed while it had the Service open.
		w.troubles++
		w.heldAt = w.now
		w.changeService(gate.Ownership{Held: true, HeldSince: w.now.Add(w.skew - w.upTo(time.Minute))})
	}
	if w.random.IntN(5) == 0 {
		w.troubles++
		w.cutRoutes()
	}
	for range 1 + w.random.IntN(5) {
		w.addPod()
	}
	for range w.random.IntN(9) {
		// Most troubles strike while the first proof is under way.
		w.after(w.upTo(pick(w, 5*time.Second, 5*time.Second, badDay)), w.trouble)
	}

	w.runFor(badDay + longestTrouble + recovery)
	w.checkSettled()
	return w
}

func (w *world) trouble() {
	w.troubles++
	ownership, victim := w.service.Ownership, pick(w, w.pods...)
	p := victim.process
	if victim.terminating {
		p = nil
	}
	switch kind := w.random.IntN(11); {
	case kind <= 1 && p != nil:
		p.crash()
	case kind == 2 && p != nil: // An eviction, or a step of a rollout.
		w.addPod()
		p.terminate()
	case kind == 3 && p != nil: // Its node is lost.
		w.addPod()
		w.removePod(victim)
	case kind == 4 && p != nil: // A relist from an API server that is behind.
		service, endpoints := p.seen.Services.Items, p.seen.Endpoints.Items
		w.after(w.upTo(5*time.Second), func() {
			if len(service) > 0 && len(endpoints) > 0 {
				p.sendService(service[0])
				p.sendEndpoints(endpoints[0])
				p.relist()
			}
		})
	case kind == 5:
		if ownership.User = pick(w, gate.Unset, gate.Published, gate.Pinned); ownership.User == gate.Pinned {
			ownership.Held = false // The user's apply is forced.
		}
		w.changeService(ownership)
	case kind == 6:
		w.createService()
	case kind == 7:
		w.skew = pick(w, -time.Hour, -20*time.Second, 20*time.Second, time.Hour)
	case kind == 8 && !w.cut:
		w.cutRoutes()
	case kind == 9 && !w.outage:
		w.setOutage(true)
		w.after(w.upTo(longestTrouble), func() { w.setOutage(false) })
	default: // An unrelated edit, with which writes in flight conflict.
		w.changeService(ownership)
	}
}

func (w *world) cutRoutes() {
	w.cut = true
	w.after(w.upTo(longestTrouble), func() { w.cut = false })
}

func (w *world) setOutage(outage bool) {
	w.outage = outage
	for _, pod := range w.pods {
		if pod.process != nil {
			pod.process.sighted = w.now
			pod.process.relist()
		}
	}
}

func (p *process) checkStep() {
	p.require(p.plan.Ready || !p.seen.Passed, "%s turned unready: %v", p.pod.name, findings(p.plan))
	p.require(!p.plan.Ready || !p.lacksCertificate, "%s is Ready without a certificate", p.pod.name)
	p.require(p.steps < 10_000, "%s spins", p.pod.name)
	if p.service.Ownership.Held && !p.outage && !p.lacksCertificate {
		watched := min(p.now.Sub(p.heldAt), p.now.Sub(p.sighted))
		p.require(watched <= defaultPolicy("").Open+releaseSlack, "%s has watched the Service stay open for %s", p.pod.name, watched)
		served := min(watched, p.now.Sub(p.servedSince))
		p.require(served <= releaseSlack || !slices.ContainsFunc(p.endpoints, isServing), "%s has left a served Service open for %s", p.pod.name, served)
	}
	// What got through a route that the process has seen end proves nothing.
	if services, listed := p.seen.Services.Items, p.seen.Endpoints.Items; len(services) > 0 && len(listed) > 0 &&
		!services[0].Ownership.Held && services[0].Ownership.User != gate.Published && !slices.ContainsFunc(listed[0], isServing) {
		clear(p.answered)
	}
}

func (p *process) checkFirstReady() {
	proved := p.answered[proof.Canary] || (p.answered[proof.Call] && !p.canary)
	warned := slices.ContainsFunc(p.plan.Faults, func(fault proof.Fault) bool {
		return fault.Effect > proof.Advice || fault.Finding.Reason == diagnosis.PeerFailed
	})
	p.require(proved || warned, "%s is Ready with neither a proof nor a warning", p.pod.name)
	for _, fault := range p.plan.Faults {
		p.require(fault.Effect == proof.Advice || p.now.Sub(p.started) >= defaultPolicy("").Delay, "%s did not wait for %s", p.pod.name, fault.Finding)
		p.require(fault.Effect != proof.Unproved || !p.strict, "%s is strict, and Ready despite %s", p.pod.name, fault.Finding)
	}
	// The promise itself, where only lag is at work.
	if p.troubles == 0 && p.canary && p.service.Ownership.User != gate.Pinned {
		p.require(slices.ContainsFunc(p.apiProxy.endpoints, func(e webhooks.Endpoint) bool { return e.Ready }), "%s is Ready, and the API server has no route", p.pod.name)
	}
}

func (w *world) checkSettled() {
	w.require(!w.service.Ownership.Held, "the Service is left open")
	w.require(w.now.Sub(w.lastWrite) > recovery/2, "the Service was still being written %s before the end", w.now.Sub(w.lastWrite))
	w.require(w.openings <= 2+3*w.troubles, "the Service was opened %d times for %d troubles", w.openings, w.troubles)
	for _, pod := range w.pods {
		if w.require(pod.ready && pod.process != nil, "%s is good, and not Ready", pod.name); w.violation != nil {
			return
		}
		plan := pod.process.plan
		w.require(len(plan.Hold) == 0 && plan.Quiet, "%s has not come to rest", pod.name)
		for _, fault := range plan.Faults {
			w.require(fault.Finding.Reason == diagnosis.ServicePinnedClosed, "%s still reports %s", pod.name, fault.Finding)
		}
	}
}

func findings(plan proof.Plan) (all []*diagnosis.Finding) {
	for _, fault := range plan.Faults {
		all = append(all, fault.Finding)
	}
	return all
}
