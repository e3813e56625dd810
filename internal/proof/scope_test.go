package proof_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

var _ = Describe("A Ready pod that is selected but lacks the webhook's port", func() {
	var (
		ownHook      = webhooks.Endpoint{Service: "hook", Pod: "own", IP: "192.0.2.1", PortName: "hook", Port: 9443}
		ownMetrics   = webhooks.Endpoint{Service: "hook", Pod: "own", IP: "192.0.2.1", PortName: "metrics", Port: 8080}
		portless     = webhooks.Endpoint{Service: "hook", Pod: "other", IP: "192.0.2.2", Ready: true, Serving: true}
		otherMetrics = webhooks.Endpoint{Service: "hook", Pod: "other", IP: "192.0.2.2", PortName: "metrics", Port: 8080, Ready: true, Serving: true}

		ownership gate.Ownership
		writes    []gate.Action
	)
	BeforeEach(func() { ownership, writes = gate.Ownership{}, nil })

	// after returns the plan of a fresh install in which every call through the Service is refused.
	after := func(age time.Duration, endpoints ...webhooks.Endpoint) (plan proof.Plan) {
		service := newService("uid", "1", epoch)
		service.Spec.Ports[0].Name = "hook"
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: "metrics", Port: 8080})
		machine, seen := proof.New(defaultPolicy("own")), goodObservation(validator)
		seen.Pod = synced(proof.Pod{Labels: podLabels, IPs: []string{ownHook.IP}, Created: epoch})
		seen.Services, seen.Endpoints = synced(proof.Service{Service: service, Ownership: ownership}), synced(endpoints)
		for now := epoch; now.Sub(epoch) <= age; now = now.Add(time.Second) {
			plan = machine.Step(seen, now)
			for _, attempt := range plan.Attempts {
				var result proof.Result
				if attempt.Kind == proof.Call {
					result.Fault = refused
				}
				if attempt.Kind == proof.Write {
					writes = append(writes, attempt.Action)
				}
				machine.Record(attempt, result, now)
			}
		}
		return plan
	}

	DescribeTable("neither keeps the Service closed nor stands in for the proof",
		func(other webhooks.Endpoint) {
			Expect(after(20*time.Second, ownHook, other).Ready).To(BeFalse())
			Expect(writes).To(ContainElement(gate.Open))
		},
		Entry("with no port", portless),
		Entry("with a port that this pod lacks", otherMetrics),
	)

	Context("and serves a port that this pod has too", func() {
		It("keeps its calls, at the price of a short delay and a warning", func() {
			Expect(after(10*time.Second, ownHook, ownMetrics, otherMetrics).Ready).To(BeFalse())
			plan := after(20*time.Second, ownHook, ownMetrics, otherMetrics)
			Expect(plan.Ready).To(BeTrue())
			Expect(findings(plan)).To(ConsistOf(HaveField("Reason", diagnosis.ForeignEndpoint)))
			Expect(writes).To(BeEmpty())
		})

		It("keeps them while this pod's ports are unknown", func() {
			after(10*time.Second, otherMetrics)
			Expect(writes).NotTo(ContainElement(gate.Open))
		})

		It("ends an opening", func() {
			ownership = gate.Ownership{Held: true, HeldSince: epoch}
			after(time.Second, ownHook, ownMetrics, otherMetrics)
			Expect(writes).To(ContainElement(gate.Release))
		})
	})
})

var _ = DescribeTable("The caBundles choose the pair",
	func(configurations kube.View[[]webhooks.Entry], want bool) {
		seen := goodObservation(webhooks.Entry{Kind: webhooks.Conversion, Service: serviceName, Port: 443})
		seen.Sources = append(seen.Sources, proof.Source{View: configurations})
		Expect(proof.New(defaultPolicy("own")).Step(seen, epoch).Watched).To(Equal(want))
	},
	Entry("if all are watched", synced([]webhooks.Entry{validator}), true),
	Entry("not if some are polled", kube.View[[]webhooks.Entry]{Items: [][]webhooks.Entry{{validator}}, Synced: true, Polled: true}, false),
	Entry("not if some cannot be read", kube.View[[]webhooks.Entry]{Fault: apiDown}, false),
)
