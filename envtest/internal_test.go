package envtest

import (
	"net/netip"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var _ = DescribeTable("An endpoint has upstream's conditions", func(podReady, deleted, publish, ready bool) {
	pod := &corev1.Pod{}
	if podReady {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	if deleted {
		pod.DeletionTimestamp = &metav1.Time{}
	}
	service := &corev1.Service{Spec: corev1.ServiceSpec{PublishNotReadyAddresses: publish}}
	Expect(endpointFor(service, pod).Conditions).To(Equal(discoveryv1.EndpointConditions{Ready: &ready, Serving: &podReady, Terminating: &deleted}))
},
	Entry("unready", false, false, false, false),
	Entry("Ready", true, false, false, true),
	Entry("Ready but terminating", true, true, false, false),
	Entry("unready but published", false, false, true, true),
	Entry("unready and terminating, but published", false, true, true, true),
)

var _ = Describe("A lagging path", func() {
	It("replays every change in order, each after the lag, and never goes back", func() {
		version := func(port uint16) routes { return routes{netip.AddrPortFrom(netip.IPv6Loopback(), port): nil} }
		start, path := time.Now(), &Path{}
		path.SetLag(time.Minute)
		path.observe(start, version(1))
		path.observe(start.Add(time.Second), version(2))

		Expect(path.routesAt(start.Add(time.Minute - 1))).To(BeEmpty())
		Expect(path.routesAt(start.Add(time.Minute))).To(Equal(version(1)))
		path.SetLag(time.Hour)
		Expect(path.routesAt(start.Add(2 * time.Minute))).To(Equal(version(1)))
		Expect(path.routesAt(start.Add(time.Hour + time.Second))).To(Equal(version(2)))
	})
})

var _ = Describe("Pod IPs", func() {
	It("are distinct, limited, and free again after a pod goes", func() {
		n, last := newNetwork(), &Pod{}
		for range maxPods {
			last = &Pod{}
			Expect(n.attach(last)).To(Succeed())
		}
		Expect(n.pods).To(HaveLen(maxPods))
		Expect(n.attach(&Pod{})).To(MatchError(ContainSubstring("at most 762 pods")))
		n.detach(last)
		Expect(n.attach(&Pod{})).To(Succeed())
	})
})
