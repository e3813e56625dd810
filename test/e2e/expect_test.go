//go:build e2e

package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/test/fixture"
)

const routeLag = 5 * time.Second

// asControl marks a spec in which the stock check loses a race. It may win one
// by luck on a slow machine, so the spec has three tries.
var asControl = []any{Label("control"), FlakeAttempts(3)}

// onOneCluster keeps a container's specs together, so that they share a cluster.
var onOneCluster = []any{Ordered, ContinueOnFailure}

var failToCallWebhook = MatchError(ContainSubstring("failed calling webhook"))

// startAndCall installs the operator and makes one call the moment that it says Ready.
func startAndCall(ctx context.Context, operator *fixture.Operator) error {
	GinkgoHelper()
	operator.Install(ctx)
	operator.WaitReady(ctx)
	return operator.FirstCall(ctx)
}

// expectCleanStart expects the Service back as it was deployed, and no pod restarted.
func expectCleanStart(ctx context.Context, operator *fixture.Operator) {
	GinkgoHelper()
	operator.WaitReleased(ctx)
	Expect(operator.Pods(ctx)).To(HaveEach(WithTransform(fixture.Restarts, BeZero())))
}

func expectUnreadyFor(ctx context.Context, operator *fixture.Operator, duration time.Duration) {
	GinkgoHelper()
	Consistently(ctx, operator.Pods).WithTimeout(duration).Should(HaveEach(Not(Satisfy(fixture.IsReady))))
}

// libraryWarnings leaves out kubelet's own, such as that of a failed probe.
func libraryWarnings(ctx context.Context, operator *fixture.Operator) (warnings []fixture.Event) {
	GinkgoHelper()
	events, err := operator.Events(ctx)
	Expect(err).NotTo(HaveOccurred())
	for _, event := range events {
		if event.Source == "webhookready" && event.Type == corev1.EventTypeWarning {
			warnings = append(warnings, event)
		}
	}
	return warnings
}

// underWrites returns what became of steady writes from before the change until
// after its last old pod has gone.
func underWrites(ctx context.Context, operator *fixture.Operator, change func()) fixture.Tally {
	GinkgoHelper()
	const perSecond = 10
	// Ports that a lagging start stranded would fail writes that the change has not lost.
	if host := operator.Cluster.ControlPlane; host != nil {
		Expect(host.FreeStrandedPorts(ctx, operator.ClusterIP(ctx))).To(Succeed())
	}
	writer := operator.StartWriter(ctx, perSecond)
	writer.WaitCalls(ctx, perSecond/2)
	change()
	operator.WaitSettled(ctx)
	writer.WaitCalls(ctx, perSecond)
	tally := writer.Stop()
	GinkgoWriter.Println(tally.GomegaString())
	return tally
}

var loseNoWrite = Satisfy(func(tally fixture.Tally) bool { return len(tally.Failures) == 0 })

var loseWrites = HaveField("Failures", ContainElement(HaveField("Err", failToCallWebhook)))
