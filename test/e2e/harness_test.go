//go:build e2e

package e2e_test

import (
	"context"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

var _ = Describe("The harness", Label("harness"), func() {
	It("stages the faults that specs rely on", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.Deploy(ctx, c, fixture.Options{Readiness: fixture.Started})
		operator.WaitCallable(ctx)
		pod := operator.WaitRunning(ctx)
		Expect(operator.Write(ctx, "negative", -1)).To(MatchError(ContainSubstring("must not be negative")))
		Expect(operator.Metrics(ctx, pod)).To(HaveKeyWithValue("go_goroutines", BeNumerically(">", 0)))
		Expect(c.Kubectl(ctx, "logs", "--namespace", pod.Namespace, pod.Name)).To(ContainSubstring("Serving webhook server"))

		By("rejecting the API server's calls")
		lift := fixture.Firewall(ctx, c.Node, "forward", "tcp dport 9443 reject with tcp reset")
		_, err := c.ControlPlane.Dial(ctx, "tcp", netip.AddrPortFrom(netip.MustParseAddr(pod.Status.PodIP), 9443).String())
		Expect(err).To(MatchError(ContainSubstring("connection refused")))
		lift(ctx)

		By("killing the container")
		Expect(c.KillContainer(ctx, pod)).To(Succeed())
		Eventually(ctx, operator.Pods).Should(ConsistOf(And(
			HaveField("UID", pod.UID), WithTransform(fixture.Restarts, Equal(1)), Satisfy(fixture.IsReady))))

		By("restarting the API server")
		c.StopAPIServer()
		Expect(operator.FirstCall(ctx)).To(MatchError(ContainSubstring("connection refused")))
		Expect(c.StartAPIServer(ctx)).To(Succeed())
		operator.WaitCallable(ctx)
		writer := operator.StartWriter(ctx, 20)
		writer.WaitCalls(ctx, 20)
		Expect(writer.Stop()).To(HaveField("Failures", BeEmpty()))
	})
})
