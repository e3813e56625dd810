//go:build e2e

package e2e_test

import (
	"cmp"
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// coldStart is a first start with lag on the control plane.
type coldStart struct {
	cluster  cluster.Options
	operator fixture.Options
	lag      time.Duration
	edit     func(*fixture.Operator)
}

func (s coldStart) run(ctx context.Context) (operator *fixture.Operator, firstCall error) {
	GinkgoHelper()
	c := hostedCluster(ctx, s.cluster)
	operator = fixture.New(ctx, c, s.operator)
	if s.edit != nil {
		s.edit(operator)
	}
	operator.LagStart(ctx, c.ControlPlane, cmp.Or(s.lag, routeLag))
	return operator, startAndCall(ctx, operator)
}

func (s coldStart) pass(ctx context.Context) *fixture.Operator {
	GinkgoHelper()
	operator, err := s.run(ctx)
	Expect(err).NotTo(HaveOccurred())
	expectCleanStart(ctx, operator)
	return operator
}

func (s coldStart) itHasAControl() {
	It("fails the first call with StartedChecker", asControl, func(ctx context.Context) {
		s.operator.Readiness = fixture.Started
		_, err := s.run(ctx)
		Expect(err).To(failToCallWebhook)
	})
}

func (s coldStart) itStartsAndRolls(labels ...string) {
	It("answers the first call, and loses no write in a rollout", Label(labels...), func(ctx context.Context) {
		operator := s.pass(ctx)
		Expect(underWrites(ctx, operator, func() { operator.Roll(ctx) })).To(loseNoWrite)
		expectCleanStart(ctx, operator)
	})
}

var _ = Describe("A first start", Label("topology"), func() {
	DescribeTable("with no lag answers the first call and warns of nothing", Label("ci"), func(ctx context.Context, replicas int) {
		operator := fixture.New(ctx, anyCluster(ctx), fixture.Options{Replicas: int32(replicas)})
		Expect(startAndCall(ctx, operator)).To(Succeed())
		expectCleanStart(ctx, operator)
		Eventually(ctx, operator.Events).Should(ContainElement(HaveField("Reason", "WebhooksReady")))
		Expect(libraryWarnings(ctx, operator)).To(BeEmpty())
	}, EntryDescription("with %d replicas"), Entry(nil, 1), Entry(nil, 3))

	Describe("of three replicas", func() {
		start := coldStart{operator: fixture.Options{Replicas: 3}}
		It("answers the first call", func(ctx context.Context) { start.pass(ctx) })
		start.itHasAControl()
	})

	Describe("with kubebuilder's probe timings", func() {
		start := coldStart{lag: 15 * time.Second, edit: func(operator *fixture.Operator) {
			probe := operator.Container().ReadinessProbe
			probe.InitialDelaySeconds, probe.PeriodSeconds = 5, 10
		}}
		start.itStartsAndRolls()
		start.itHasAControl()

		It("answers the first call after more lag than one opening of the Service lasts", func(ctx context.Context) {
			long := start
			long.lag = 33 * time.Second
			long.pass(ctx)
		})
	})

	Describe("with hostNetwork", func() {
		start := coldStart{edit: func(operator *fixture.Operator) { operator.Deployment.Spec.Template.Spec.HostNetwork = true }}
		start.itHasAControl()

		It("answers the first call, and so does a replacement at the same address", func(ctx context.Context) {
			operator := start.pass(ctx)
			pod := operator.WaitRunning(ctx)
			Expect(pod.Status.PodIP).To(Equal(operator.Cluster.Node.IP.String()))
			Expect(operator.Cluster.Client.Delete(ctx, pod)).To(Succeed())
			fixture.WaitGone(ctx, operator.Cluster, pod)
			operator.WaitSettled(ctx)
			Expect(operator.FirstCall(ctx)).To(Succeed())
			expectCleanStart(ctx, operator)
		})
	})

	Describe("with no hairpin", onOneCluster, func() {
		start := coldStart{cluster: cluster.Options{NoHairpin: true}}
		start.itStartsAndRolls("ci")
		start.itHasAControl()

		It("and no canary waits and asks for the canary, but not after a restart", func(ctx context.Context) {
			c := hostedCluster(ctx, start.cluster)
			operator := fixture.New(ctx, c, fixture.Options{NoCanary: true})
			operator.Install(ctx)
			Eventually(ctx, operator.Events).Should(fixture.HaveWarning(diagnosis.Timeout, "hairpin", "canary"))
			expectUnreadyFor(ctx, operator, pastBriefDelay)

			Expect(c.KillContainer(ctx, operator.WaitRunning(ctx))).To(Succeed())
			operator.WaitReady(ctx)
			operator.WaitCallable(ctx)
			operator.WaitReleased(ctx)
		})

		It("and no canary is proved through a peer", func(ctx context.Context) {
			operator := fixture.New(ctx, hostedCluster(ctx, start.cluster), fixture.Options{NoCanary: true, Replicas: 2})
			operator.Install(ctx)
			operator.WaitReady(ctx)
			operator.WaitCallable(ctx)
			expectCleanStart(ctx, operator)
		})
	})

	// The API server then dials pods, so there is no kube-proxy to lag behind at a first start.
	Describe("with aggregator routing", onOneCluster, func() {
		start := coldStart{cluster: cluster.Options{AggregatorRouting: true}}
		start.itStartsAndRolls()

		It("needs no kube-proxy rule on either host", func(ctx context.Context) {
			c := hostedCluster(ctx, start.cluster)
			operator := fixture.New(ctx, c, fixture.Options{})
			fixture.Freeze(c.ControlPlane)
			fixture.Freeze(c.Node)
			Expect(startAndCall(ctx, operator)).To(Succeed())
			expectCleanStart(ctx, operator)
		})
	})

	for _, mode := range []cluster.ProxyMode{cluster.IPTables, cluster.NFTables} {
		Describe("on IPv6 with "+string(mode), onOneCluster, func() {
			start := coldStart{cluster: cluster.Options{IPv6: true, ProxyMode: mode}}
			start.itStartsAndRolls()
			start.itHasAControl()
		})
	}
})
