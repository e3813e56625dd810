//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// pastBriefDelay outlasts the 15 s after which a pod that is not a fresh install gives up waiting.
const pastBriefDelay = 20 * time.Second

// cutOffAPIServer applies the rule to connections that the control plane opens to pods.
func cutOffAPIServer(ctx context.Context, c *cluster.Cluster, rule string) (lift func(context.Context)) {
	GinkgoHelper()
	return fixture.Firewall(ctx, c.Node, "forward", fmt.Sprintf("ip saddr %s ct direction original %s", c.ControlPlane.IP, rule))
}

var _ = Describe("When only the API server is cut off from the pod", Label("cutoff"), func() {
	const (
		noRoute = "reject with icmpx host-unreachable"
		timeout = `(?i)deadline exceeded|timeout`
	)

	DescribeTable("the pod stays unready and quotes the API server", func(ctx context.Context, rule, apiServerError string, unreadyFor time.Duration) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, fixture.Options{})
		lift := cutOffAPIServer(ctx, c, rule)
		operator.Install(ctx)

		Eventually(ctx, operator.Events).Should(ContainElement(And(
			HaveField("Reason", string(diagnosis.APIServerCannotCall)),
			HaveField("Message", And(
				ContainSubstring(`failed calling webhook "canary.webhookready.github.io"`),
				MatchRegexp(`Evidence: .*(%s).*Fix: `, apiServerError),
				MatchRegexp(`Fix: .*firewall.*9443`),
			)),
		)))
		expectUnreadyFor(ctx, operator, unreadyFor)
		Expect(libraryWarnings(ctx, operator)).To(HaveEach(HaveField("Reason", string(diagnosis.APIServerCannotCall))), "the pod's own call works")

		By("lifting the rule")
		lift(ctx)
		operator.WaitReady(ctx)
		Expect(operator.FirstCall(ctx)).To(Succeed())
		expectCleanStart(ctx, operator)
	},
		Entry("on a reject with no route", Label("ci"), noRoute, "no route to host", time.Second),
		Entry("on a silent drop", "drop", timeout, pastBriefDelay),
		Entry("when only port 443 is allowed", "tcp dport != 443 drop", timeout, time.Second),
	)

	DescribeTable("the pod is Ready although calls fail", Label("control"), func(ctx context.Context, options fixture.Options) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, options)
		cutOffAPIServer(ctx, c, noRoute)
		Expect(startAndCall(ctx, operator)).To(failToCallWebhook)
		Eventually(ctx, operator.FirstCall).Should(MatchError(ContainSubstring("no route to host")))
	},
		Entry("with StartedChecker", Label("ci"), fixture.Options{Readiness: fixture.Started}),
		Entry("without the canary", fixture.Options{NoCanary: true}),
	)
})
