package proof_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

var _ = Describe("The listener", func() {
	var (
		machine *proof.Machine
		seen    proof.Observation
		now     time.Time
		// answers stands for the server's side of a handshake.
		answers func(proof.Attempt) bool
	)
	BeforeEach(func() {
		policy := defaultPolicy("own")
		policy.Level, policy.Services = proof.Trust, []string{"another", serviceName.Name}
		machine, seen, now = proof.New(policy), goodObservation(validator), epoch
		answers = func(proof.Attempt) bool { return true }
	})

	// run steps once a second, and returns the verdicts. The probe passes as soon as it can.
	run := func(span time.Duration) (ready []bool) {
		for end := now.Add(span); now.Before(end); now = now.Add(time.Second) {
			plan := machine.Step(seen, now)
			ready, seen.Passed = append(ready, plan.Ready), seen.Passed || plan.Ready
			for _, attempt := range plan.Attempts {
				var result proof.Result
				if !answers(attempt) {
					result.Fault = &diagnosis.Finding{Reason: diagnosis.CallFailed, Evidence: "tls: internal error"}
				}
				machine.Record(attempt, result, now)
			}
		}
		return ready
	}
	onlyFor := func(entry webhooks.Entry) func(proof.Attempt) bool {
		return func(attempt proof.Attempt) bool { return attempt.Entry.Service == entry.Service }
	}
	another := validator
	another.Service.Name = "another"

	DescribeTable("of a Ready pod is still asked for the name that it knows",
		func(entries ...webhooks.Entry) {
			answers = onlyFor(validator)
			Expect(run(20 * time.Second)).To(ContainElement(true))
			seen.Sources = sources(entries...)
			Expect(run(time.Minute)).To(HaveEach(true))
		},
		Entry("when the entries are deleted"),
		Entry("when another Service gets an entry", another, validator),
	)

	It("is asked for the new name when the entries move to another Service", func() {
		Expect(run(20 * time.Second)).To(ContainElement(true))
		seen.Sources, answers = sources(another), onlyFor(another)
		Expect(run(time.Minute)).To(HaveEach(true))
	})

	Context("when the pod's IP becomes known late in a delay", func() {
		BeforeEach(func() {
			seen.Sources = []proof.Source{{View: kube.View[[]webhooks.Entry]{Fault: apiDown}}}
			Expect(run(14 * time.Second)).To(HaveEach(false))
			seen.Pod = synced(proof.Pod{IPs: []string{"192.0.2.1"}})
		})

		It("does not start the delay again", func() {
			Expect(run(3 * time.Second)).To(Equal([]bool{false, false, true}))
		})

		It("blocks if it does not answer there", func() {
			answers = func(attempt proof.Attempt) bool { return attempt.Bound }
			Expect(run(time.Minute)).To(HaveEach(false))
		})

		It("blocks until it has answered there, even past the delay", func() {
			plan := machine.Step(seen, now.Add(time.Minute))
			Expect(plan.Ready).To(BeFalse())
		})
	})
})
