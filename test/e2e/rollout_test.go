//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// steadyLag is well within the drain, which is all that covers lag in a rollout.
const steadyLag = 2 * time.Second

// churn rolls the operator, deletes a pod, and scales up and down, all under steady writes.
func churn(ctx context.Context, options fixture.Options, lag time.Duration) (*fixture.Operator, fixture.Tally) {
	GinkgoHelper()
	var c *cluster.Cluster
	if lag == 0 {
		c = anyCluster(ctx)
	} else {
		c = hostedCluster(ctx, cluster.Options{})
	}
	operator := fixture.Deploy(ctx, c, options)
	operator.WaitCallable(ctx)
	if lag > 0 {
		fixture.Stutter(c.ControlPlane, lag)
		fixture.Stutter(c.Node, lag)
	}
	return operator, underWrites(ctx, operator, func() {
		By("rolling")
		operator.Roll(ctx)
		operator.WaitSettled(ctx)

		// An only pod is covered by its drain, so its replacement must be Ready within those 7 s.
		By("deleting a pod")
		pod := operator.WaitRunning(ctx)
		Expect(c.Client.Delete(ctx, pod)).To(Succeed())
		fixture.WaitGone(ctx, c, pod)
		operator.WaitSettled(ctx)

		for _, replicas := range []int32{options.Replicas + 2, options.Replicas} {
			By(fmt.Sprint("scaling to ", replicas))
			operator.Deployment.Spec.Replicas = ptr.To(replicas)
			operator.Apply(ctx, operator.Deployment)
			operator.WaitSettled(ctx)
		}
	})
}

// A stock pod does not drain: as it stops, it may close a pooled connection under a call.
var loseOnlyToStockPods = HaveField("Failures", Or(BeEmpty(),
	HaveEach(HaveField("Err", MatchError(MatchRegexp("closed network connection|closed idle connection|connection reset|EOF"))))))

var _ = Describe("Under steady writes", Label("rollout"), func() {
	for _, replicas := range []int32{1, 3} {
		for _, lag := range []time.Duration{0, steadyLag} {
			Describe(fmt.Sprintf("with %d replicas and %s of lag", replicas, lag), func() {
				var inCI Labels
				if replicas == 1 && lag > 0 {
					inCI = Label("ci")
				}

				It("a rollout, a deletion and scaling lose no write", inCI, func(ctx context.Context) {
					operator, tally := churn(ctx, fixture.Options{Replicas: replicas}, lag)
					Expect(tally).To(loseNoWrite)
					expectCleanStart(ctx, operator)
				})

				It("they lose writes with StartedChecker", asControl, inCI, func(ctx context.Context) {
					_, tally := churn(ctx, fixture.Options{Replicas: replicas, Readiness: fixture.Started}, lag)
					Expect(tally).To(loseWrites)
				})
			})
		}

		It(fmt.Sprintf("%d stock replicas are upgraded to the library and back", replicas), func(ctx context.Context) {
			operator := fixture.New(ctx, anyCluster(ctx), fixture.Options{Replicas: replicas})
			entries := operator.Validating.Webhooks
			// A stock pod loses writes as it stops, whatever replaces it, unless it sleeps first.
			stock := func() {
				operator.SetReadiness(fixture.Started)
				operator.Container().Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}}
				operator.Validating.Webhooks = entries[:1]
				operator.Install(ctx)
			}
			stock()
			operator.WaitReady(ctx)
			operator.WaitCallable(ctx)

			By("upgrading")
			Expect(underWrites(ctx, operator, func() {
				operator.SetReadiness(fixture.WebhookReady)
				operator.Container().Lifecycle, operator.Validating.Webhooks = nil, entries
				operator.Install(ctx)
			})).To(loseOnlyToStockPods)
			// A pooled connection still reaches a stock pod after it has left the Service, when it is no longer a peer.
			blameTheStockPod := Or(HaveField("Reason", "PeerFailed"), HaveField("Message", ContainSubstring("a pod without this library answered")))
			Expect(libraryWarnings(ctx, operator)).To(Or(BeEmpty(), HaveEach(blameTheStockPod)))
			expectCleanStart(ctx, operator)

			By("going back")
			Expect(underWrites(ctx, operator, stock)).To(loseNoWrite)
			expectCleanStart(ctx, operator)
		})
	}
})
