package envtest_test

import (
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

var _ = Describe("The matchers", func() {
	timeout := &diagnosis.Finding{Reason: diagnosis.Timeout, Cause: "it is slow", Fix: "hurry"}

	It("read a Status, and show its findings on failure", func() {
		status := readiness.Status{Stages: []readiness.StageResult{{Findings: []*diagnosis.Finding{timeout}}}}
		Expect(status).NotTo(envtest.BeReady())
		Expect(&readiness.Status{Ready: true}).To(envtest.BeReady())
		Expect(status).To(envtest.HaveReason(diagnosis.Timeout))
		Expect(InterceptGomegaFailure(func() { Expect(status).To(envtest.HaveReason(diagnosis.NoRoute)) })).
			To(And(failWith("to have the reason NoRoute"), failWith(timeout.Error())))
	})

	It("call a server's Check", func() {
		unstarted := readiness.NewServer(webhook.Options{}, readiness.Options{})
		Expect(unstarted).NotTo(envtest.BeReady())
		Expect(unstarted).To(envtest.HaveReason(diagnosis.NotStarted))

		GinkgoT().Setenv("ENABLE_WEBHOOKS", "false")
		Expect(readiness.NewServer(webhook.Options{}, readiness.Options{})).To(envtest.BeReady())
	})

	It("search the whole tree of an error", func() {
		err := errors.Join(&diagnosis.Finding{Reason: diagnosis.NoRoute}, fmt.Errorf("wrapped: %w", timeout))
		Expect(err).To(And(envtest.HaveReason(diagnosis.NoRoute), envtest.HaveReason(diagnosis.Timeout)))
		Expect(errors.New("Timeout")).NotTo(envtest.HaveReason(diagnosis.Timeout))
		Expect(nil).NotTo(envtest.HaveReason(diagnosis.Timeout))
	})

	It("read a pod's own Events, and show them with its last probe", func(ctx SpecContext) {
		operator := install(ctx)
		pod, other := startLabeller(ctx, operator), startLabeller(ctx, operator)
		Expect(env.Client.Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Namespace: operator.Namespace, Name: "event"},
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: operator.Namespace, Name: pod.Name().Name},
			Reason:         string(diagnosis.WrongName), Message: "red \x1b[31m",
		})).To(Succeed())
		Expect(pod.Pod).To(envtest.HaveReason(diagnosis.WrongName))
		Expect(other.Pod).NotTo(envtest.HaveReason(diagnosis.WrongName))

		pod.unready.Store(true)
		Eventually(func() error { return InterceptGomegaFailure(func() { Expect(pod.Pod).To(envtest.BeReady()) }) }).
			Should(And(failWith("[-]test failed"), failWith("Event WrongName: red"), Not(failWith("\x1b"))))
	})

	DescribeTable("refuse what they cannot judge, so that no negation passes by mistake", func(matcher OmegaMatcher, actual any) {
		Expect(matcher.Match(actual)).Error().To(HaveOccurred())
	},
		Entry("a string", envtest.BeReady(), "Ready"),
		Entry("a nil pod's readiness", envtest.BeReady(), (*envtest.Pod)(nil)),
		Entry("a nil pod's reasons", envtest.HaveReason(diagnosis.Timeout), (*envtest.Pod)(nil)),
		Entry("an error's readiness", envtest.BeReady(), timeout),
		Entry("a Pod object's reasons", envtest.HaveReason(diagnosis.Timeout), &corev1.Pod{}),
		Entry("an empty reason", envtest.HaveReason(""), errors.New("plain")),
	)
})
