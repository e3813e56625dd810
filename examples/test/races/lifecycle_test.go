package races_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/envtest"
)

// writeSteadily writes until the function that it returns is called for the failures.
func (r release) writeSteadily(ctx context.Context) (stop func() []error) {
	stopping, result := make(chan struct{}), make(chan []error, 1)
	go func() {
		var failures []error
		for {
			if err := r.write(ctx); err != nil {
				failures = append(failures, err)
			}
			select {
			case <-stopping:
				result <- failures
				return
			case <-ctx.Done():
				result <- append(failures, ctx.Err())
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() []error {
		close(stopping)
		return <-result
	}
}

var _ = Describe("The Service ends as it was deployed", Label("race"), func() {
	var r release

	BeforeEach(func(ctx SpecContext) {
		r = install(ctx)
		DeferCleanup(r.Uninstall)
	})

	serve := func(ctx context.Context, main envtest.Main) *envtest.Pod {
		GinkgoHelper()
		pod := r.start(ctx, main)
		waitReady(ctx, pod)
		Eventually(r.write).WithArguments(ctx).Should(Succeed())
		r.expectServiceAsDeployed(ctx)
		return pod
	}

	DescribeTable("after a rollout under steady writes", func(ctx SpecContext, main envtest.Main, failures OmegaMatcher) {
		old := serve(ctx, main)
		r.SetLag(2 * time.Second)
		stop := r.writeSteadily(ctx)

		waitReady(ctx, r.start(ctx, main))
		Expect(old.Delete(ctx)).To(Succeed())
		Eventually(r.write).WithArguments(ctx).Should(Succeed())

		Expect(stop()).To(failures)
		r.expectServiceAsDeployed(ctx)
	},
		Entry("and no call fails", envtest.Main(withLibrary), BeEmpty()),
		Entry("where StartedChecker loses calls", envtest.Main(withStartedChecker), ContainElement(beAFailedCall())),
	)

	DescribeTable("after a crash and a container restart", func(ctx SpecContext, main envtest.Main, firstCall OmegaMatcher) {
		pod := serve(ctx, main)
		Expect(pod.Kill(ctx)).To(Succeed())
		Eventually(r.endpoints).WithArguments(ctx).Should(ConsistOf(HaveField("Conditions.Ready", HaveValue(BeFalse()))))
		// The proxy has a watch of its own. Lag set before it has dropped the old route would keep that route.
		Consistently(r.write, time.Second).WithArguments(ctx).Should(beAFailedCall())

		r.SetLag(3 * time.Second)
		Expect(pod.Restart(ctx)).To(Succeed())
		waitReady(ctx, pod)
		Expect(r.write(ctx)).To(firstCall)
		r.expectServiceAsDeployed(ctx)
	},
		Entry("and the first call passes", envtest.Main(withLibrary), Succeed()),
		Entry("where StartedChecker's first call fails", envtest.Main(withStartedChecker), beAFailedCall()),
	)

	It("after a restart so quick that the old Ready is still listed, and the first call passes", func(ctx SpecContext) {
		pod := must(r.StartPod(ctx, withLibrary, envtest.PodOptions{ProbePeriod: time.Second}))
		waitReady(ctx, pod)
		r.expectServiceAsDeployed(ctx)

		// Less than the probe period, so that the route is gone by the first probe.
		r.SetLag(500 * time.Millisecond)
		Expect(pod.Restart(ctx)).To(Succeed())
		waitReady(ctx, pod)
		Consistently(r.write, 2*time.Second).WithArguments(ctx).Should(Succeed())
		r.expectServiceAsDeployed(ctx)
	})

	DescribeTable("after a pod is killed while it is open", func(ctx SpecContext, next func(context.Context, *envtest.Pod) *envtest.Pod) {
		r.SetLag(time.Hour)
		killed := r.start(ctx, withLibrary)
		Eventually(r.service).WithArguments(ctx).Should(beOpen())
		Expect(killed.Kill(ctx)).To(Succeed())
		Eventually(killed.Done()).Should(BeClosed())
		Expect(r.service(ctx)).To(beOpen(), "a killed pod cleans up nothing")

		r.SetLag(maxLag)
		waitReady(ctx, next(ctx, killed))
		Expect(r.write(ctx)).To(Succeed())
		r.expectServiceAsDeployed(ctx)
	},
		Entry("and restarts", func(ctx context.Context, killed *envtest.Pod) *envtest.Pod {
			Expect(killed.Restart(ctx)).To(Succeed())
			return killed
		}),
		Entry("and is replaced", func(ctx context.Context, killed *envtest.Pod) *envtest.Pod {
			Expect(killed.Delete(ctx)).To(Succeed())
			return r.start(ctx, withLibrary)
		}),
	)

	It("after its only pod is deleted while it is open", func(ctx SpecContext) {
		r.SetLag(time.Hour)
		pod := r.start(ctx, withLibrary)
		Eventually(r.service).WithArguments(ctx).Should(beOpen())
		Expect(pod.Delete(ctx)).To(Succeed())
		Expect(r.service(ctx)).To(BeComparableTo(r.deployed))
	})
})
