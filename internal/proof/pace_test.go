package proof_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// ending is how a call fails, and how long that takes.
type ending struct {
	fault *diagnosis.Finding
	after time.Duration
}

func canaryFails(evidence string, after time.Duration) ending {
	return ending{&diagnosis.Finding{Reason: diagnosis.APIServerCannotCall, Evidence: evidence}, after}
}

// callsDuringLag returns when calls of that kind start in the first 30 s of a cold start.
func callsDuringLag(kind proof.Kind, hostNetwork bool, end func(elapsed time.Duration) ending) (starts []time.Duration) {
	w, machine, seen := &world{now: epoch}, proof.New(defaultPolicy("pod")), goodObservation(validator, canaryEntry)
	seen.Pod = synced(proof.Pod{UID: "pod", Labels: podLabels, IPs: []string{"192.0.2.1"}, Created: epoch, HostNetwork: hostNetwork})
	seen.Services = synced(proof.Service{Service: newService("uid", "1", epoch), Ownership: gate.Ownership{Held: true, HeldSince: epoch}})
	seen.Endpoints = synced([]webhooks.Endpoint{{Service: "hook", Pod: "pod", PodUID: "pod", IP: "192.0.2.1", Port: 9443, Ready: true}})
	for elapsed := time.Duration(0); elapsed < 30*time.Second; elapsed += 10 * time.Millisecond {
		for _, attempt := range machine.Step(seen, w.now).Attempts {
			var outcome ending
			if attempt.Kind == kind {
				starts, outcome = append(starts, elapsed), end(elapsed)
			} else if attempt.Kind != proof.Listen {
				outcome.fault = refused
			}
			w.after(outcome.after, func() { machine.Record(attempt, proof.Result{Fault: outcome.fault}, w.now) })
		}
		w.runFor(10 * time.Millisecond)
	}
	return starts
}

func longestGap(starts []time.Duration) (longest time.Duration) {
	for i := range starts[1:] {
		longest = max(longest, starts[i+1]-starts[i])
	}
	return longest
}

var _ = Describe("The pace of calls during 30 s of lag", func() {
	var (
		canaryRefused = canaryFails("dial tcp 192.0.2.200:443: connect: connection refused", 0)
		canaryHangs   = canaryFails("context deadline exceeded", 2*time.Second)
		callHangs     = ending{&diagnosis.Finding{Reason: diagnosis.Timeout}, 2 * time.Second}
	)
	always := func(end ending) func(time.Duration) ending { return func(time.Duration) ending { return end } }

	DescribeTable("strands few of the API server's ports", func(kind proof.Kind, hostNetwork bool, end ending) {
		starts := callsDuringLag(kind, hostNetwork, always(end))
		Expect(len(starts)).To(BeNumerically("<=", 30))
		Expect(longestGap(starts)).To(BeNumerically("<=", 2*time.Second))
	},
		Entry("when the canary hangs", proof.Canary, false, canaryHangs),
		Entry("when it finds no route", proof.Canary, false, canaryFails("dial tcp 192.0.2.200:443: connect: no route to host", 0)),
		Entry("when it fails open", proof.Canary, false, ending{fault: &diagnosis.Finding{Reason: diagnosis.CanaryUnanswered}}),
		Entry("when a pod in the host's network calls", proof.Call, true, callHangs),
	)

	DescribeTable("keeps its beat", func(kind proof.Kind, end ending) {
		Expect(longestGap(callsDuringLag(kind, false, always(end)))).To(Equal(100 * time.Millisecond))
	},
		Entry("when the canary is refused", proof.Canary, canaryRefused),
		Entry("when the pod calls from an address of its own", proof.Call, callHangs),
	)

	It("takes the beat up again when silence turns into refusal", func() {
		starts := callsDuringLag(proof.Canary, false, func(elapsed time.Duration) ending {
			if elapsed < 20*time.Second {
				return canaryHangs
			}
			return canaryRefused
		})
		Expect(longestGap(slices.DeleteFunc(starts, func(start time.Duration) bool { return start < 20*time.Second }))).To(Equal(100 * time.Millisecond))
	})
})
