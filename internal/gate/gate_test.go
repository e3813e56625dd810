package gate_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/webhookready/webhookready/internal/gate"
)

var held = gate.Ownership{Held: true}

var _ = DescribeTable("Decide",
	func(situation gate.Situation, want gate.Action) { Expect(gate.Decide(situation)).To(Equal(want)) },
	Entry("opens on a cold start", gate.Situation{Wanted: true}, gate.Open),
	Entry("leaves a served Service", gate.Situation{Wanted: true, Serving: true}, gate.Leave),
	Entry("leaves it while resting", gate.Situation{Wanted: true, Resting: true}, gate.Leave),
	Entry("leaves the user's false", gate.Situation{Wanted: true, Ownership: gate.Ownership{User: gate.Pinned}}, gate.Leave),
	Entry("leaves the user's true", gate.Situation{Serving: true, Ownership: gate.Ownership{User: gate.Published}}, gate.Leave),
	Entry("keeps it open for the proof", gate.Situation{Ownership: held}, gate.Leave),
	Entry("releases once it is served", gate.Situation{Ownership: held, Serving: true}, gate.Release),
	Entry("releases when overdue", gate.Situation{Ownership: held, Wanted: true, Overdue: true}, gate.Release),
	Entry("releases when the last pod is unfit", gate.Situation{Ownership: held, Unfit: true}, gate.Release),
	Entry("keeps it open for a peer", gate.Situation{Ownership: held, Unfit: true, OtherLivePods: true}, gate.Leave),
)

var _ = DescribeTable("Deadline",
	func(age time.Duration, sawItOpen bool, left time.Duration) {
		now := time.Now()
		Expect(gate.Deadline(gate.Ownership{Held: true, HeldSince: now.Add(-age)}, now, sawItOpen, 30*time.Second).Sub(now)).To(Equal(left))
	},
	Entry("counts from the API server's timestamp", 10*time.Second, false, 20*time.Second),
	Entry("is now for a field that was left long ago", time.Hour, false, time.Duration(0)),
	Entry("does not believe a timestamp from the future", -time.Hour, false, 30*time.Second),
	Entry("gives an opening that it saw its whole time", time.Hour, true, 30*time.Second),
)

var _ = DescribeTable("OwnershipOf",
	func(value bool, lastApplied string, owners []string, want gate.Ownership) {
		service := &corev1.Service{Spec: corev1.ServiceSpec{PublishNotReadyAddresses: value}}
		service.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: lastApplied}
		add := func(manager, fields string) {
			entry := metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: &metav1.FieldsV1{}}
			Expect(entry.FieldsV1.UnmarshalJSON([]byte(fields))).To(Succeed())
			service.ManagedFields = append(service.ManagedFields, entry)
		}
		add("helm", `{"f:spec":{"f:selector":{}}}`)
		for _, owner := range owners {
			add(owner, `{"f:spec":{"f:publishNotReadyAddresses":{}}}`)
		}
		Expect(gate.OwnershipOf(service)).To(Equal(want))
	},
	Entry("nobody's", false, "not JSON", nil, gate.Ownership{}),
	Entry("ours", true, "{}", []string{"webhookready"}, held),
	Entry("the user's true", true, "", []string{"helm"}, gate.Ownership{User: gate.Published}),
	Entry("a true whose owner was stripped", true, "", nil, gate.Ownership{User: gate.Published}),
	Entry("a true that both own", true, "", []string{"helm", "webhookready"}, gate.Ownership{User: gate.Published, Held: true}),
	Entry("a true that kubectl apply found in place", true, `{"spec":{"publishNotReadyAddresses":true}}`, []string{"webhookready"}, gate.Ownership{User: gate.Published}),
	Entry("a false by server-side apply", false, "", []string{"helm"}, gate.Ownership{User: gate.Pinned}),
	Entry("a false by kubectl apply", false, `{"spec":{"publishNotReadyAddresses":false}}`, nil, gate.Ownership{User: gate.Pinned}),
)
