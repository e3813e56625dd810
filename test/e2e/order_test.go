//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/test/fixture"
)

// latePiece is something that an installer may create after the pod.
type latePiece string

const (
	lateSecret         latePiece = "Secret"
	lateCABundle       latePiece = "caBundle"
	lateConfigurations latePiece = "configurations"
	lateRBAC           latePiece = "RBAC"
	lateService        latePiece = "Service"
)

// lateInstall is an operator whose pod runs while pieces are missing.
type lateInstall struct {
	*fixture.Operator
	missing []latePiece
}

func startWithout(ctx context.Context, options fixture.Options, missing ...latePiece) *lateInstall {
	GinkgoHelper()
	l := &lateInstall{fixture.New(ctx, anyCluster(ctx), options), slices.Clone(missing)}
	for _, volume := range l.Deployment.Spec.Template.Spec.Volumes {
		volume.Secret.Optional = ptr.To(true)
	}
	var withheld []client.Object
	for _, piece := range missing {
		if piece == lateCABundle {
			l.SetCABundle(nil)
		} else {
			withheld = append(withheld, l.objectsOf(piece)...)
		}
	}
	if slices.Contains(missing, lateConfigurations) {
		withoutConversion := l.CRD.DeepCopy()
		withoutConversion.Spec.Conversion = nil
		l.Apply(ctx, withoutConversion)
	}
	l.Install(ctx, withheld...)
	return l
}

func (l *lateInstall) objectsOf(piece latePiece) []client.Object {
	entries := []client.Object{l.Mutating, l.Validating, l.CRD}
	return map[latePiece][]client.Object{
		lateSecret:         {l.Secret},
		lateCABundle:       entries,
		lateConfigurations: entries,
		lateRBAC:           {l.Role, l.RoleBinding, l.ClusterRole, l.ClusterRoleBinding},
		lateService:        {l.Service},
	}[piece]
}

func (l *lateInstall) deliver(ctx context.Context, piece latePiece) {
	GinkgoHelper()
	l.missing = slices.DeleteFunc(l.missing, func(p latePiece) bool { return p == piece })
	if piece == lateCABundle {
		l.SetCABundle(l.CA.CertPEM)
		if slices.Contains(l.missing, lateConfigurations) {
			return
		}
	}
	l.Apply(ctx, l.objectsOf(piece)...)
	if piece == lateSecret && len(l.Container().VolumeMounts) > 0 {
		l.awaitMount(ctx)
	}
}

// awaitMount saves the minute that kubelet may take to fill a volume: any change to a pod makes it look again.
func (l *lateInstall) awaitMount(ctx context.Context) {
	GinkgoHelper()
	pod := l.WaitRunning(ctx)
	Eventually(ctx, func(g Gomega) {
		touch := fmt.Appendf(nil, `{"metadata": {"annotations": {"e2e/touched": %q}}}`, time.Now())
		g.Expect(l.Cluster.Client.Patch(ctx, pod, client.RawPatch(types.MergePatchType, touch))).To(Succeed())
		g.Expect(l.Metrics(ctx, pod)).To(HaveKeyWithValue(HavePrefix("webhookready_certificate_expir"), Not(BeZero())))
	}).WithPolling(300 * time.Millisecond).Should(Succeed())
}

// deliverInOrder expects Ready only after the last piece, and then within 3 s and a probe period.
func deliverInOrder(ctx context.Context, options fixture.Options, firstWait time.Duration, order []latePiece) {
	install := startWithout(ctx, options, order...)
	install.WaitRunning(ctx)
	expectUnreadyFor(ctx, install.Operator, firstWait)
	for i, piece := range order {
		pause := 1200 * time.Millisecond
		if i > 0 && order[i-1] == lateSecret {
			// Let the syncs that awaitMount has queued end, so that none of them writes a stale status over Ready.
			pause = 3 * time.Second
		}
		expectUnreadyFor(ctx, install.Operator, pause)
		By("delivering the " + string(piece))
		install.deliver(ctx, piece)
	}
	delivered := time.Now()
	install.WaitReady(ctx)
	took := time.Since(delivered)
	Expect(install.FirstCall(ctx)).To(Succeed())
	expectCleanStart(ctx, install.Operator)
	GinkgoWriter.Println("Ready", took.Round(time.Millisecond), "after the last piece")
	Expect(took).To(BeNumerically("<", 3*time.Second+time.Duration(install.Container().ReadinessProbe.PeriodSeconds)*time.Second))
}

var _ = Describe("A pod that starts before what it needs", Label("order"), func() {
	const briefly = 100 * time.Millisecond

	// Over the rotations of this order and of its reverse, each piece comes first
	// and last, and each pair comes both ways round.
	pieces := []latePiece{lateRBAC, lateService, lateConfigurations, lateSecret, lateCABundle}
	for first := range pieces {
		order := slices.Concat(pieces[first:], pieces[:first])
		reverse := slices.Clone(order)
		slices.Reverse(reverse)
		It(fmt.Sprint("is Ready after ", order, ", with the Secret in a volume"), func(ctx context.Context) {
			deliverInOrder(ctx, fixture.Options{}, briefly, order)
		})
		It(fmt.Sprint("is Ready after ", reverse, ", with the Secret read through the API"), func(ctx context.Context) {
			deliverInOrder(ctx, fixture.Options{CertSecret: true}, briefly, reverse)
		})
	}

	It("is Ready after Jobs have made the Secret and then the caBundle", Label("ci"), func(ctx context.Context) {
		deliverInOrder(ctx, fixture.Options{}, briefly, []latePiece{lateSecret, lateCABundle})
	})

	// By then every retry has backed off as far as it will. A Service is awaited for only 15 s.
	DescribeTable("is as quick after a long wait", func(ctx context.Context, piece latePiece) {
		deliverInOrder(ctx, fixture.Options{CertSecret: true}, 25*time.Second, []latePiece{piece})
	},
		func(piece latePiece) string { return "for the " + string(piece) },
		Entry(nil, lateSecret), Entry(nil, lateCABundle), Entry(nil, lateRBAC),
	)

	Describe("with StartedChecker", Label("control"), func() {
		It("crash-loops without its Secret", func(ctx context.Context) {
			install := startWithout(ctx, fixture.Options{Readiness: fixture.Started}, lateSecret)
			Eventually(ctx, install.Pods).Should(ConsistOf(HaveField("Status.ContainerStatuses", ConsistOf(
				HaveField("LastTerminationState.Terminated", HaveValue(HaveField("ExitCode", BeEquivalentTo(1))))))))
		})

		DescribeTable("is Ready too soon", func(ctx context.Context, piece latePiece, failure string) {
			install := startWithout(ctx, fixture.Options{Readiness: fixture.Started}, piece)
			install.WaitReady(ctx)
			Eventually(ctx, install.FirstCall).Should(MatchError(ContainSubstring(failure)))
		},
			Entry("without its caBundle", lateCABundle, "unknown authority"),
			Entry("without its Service", lateService, "not found"),
			Entry("without its configurations", lateConfigurations, "was not defaulted"),
		)
	})
})
