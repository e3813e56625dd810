package readiness_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

var _ = Describe("DrainContext", func() {
	const drainMin, drainMax = 500 * time.Millisecond, 4 * time.Second
	var o *operator
	var p *pod
	var stopped time.Time

	BeforeEach(func(ctx context.Context) {
		o = newOperator().install(ctx)
		p = o.start(ctx, readiness.Options{Limits: readiness.Limits{DrainMin: drainMin, DrainMax: drainMax}})
		p.waitReady()
		Expect(o.call(ctx)).To(Succeed())
		o.APIServerPath.SetLag(time.Hour)

		deleted := make(chan error, 1)
		stopped = time.Now()
		go func() { deleted <- p.Delete(context.WithoutCancel(ctx)) }()
		DeferCleanup(func() { Eventually(deleted).Should(Receive(Succeed())) })
	})

	It("keeps serving for the minimum although no call comes", func() {
		Eventually(p.Done()).Should(BeClosed())
		Expect(time.Since(stopped)).To(BeNumerically(">=", drainMin))
		Expect(p.Err()).To(Succeed())
	})

	It("keeps serving and passing while calls come, up to the maximum", func(ctx context.Context) {
		Consistently(func(g Gomega) {
			g.Expect(o.call(ctx)).To(Succeed())
			g.Expect(p.server.Load()).To(envtest.BeReady())
		}, 2*time.Second).Should(Succeed())
		Eventually(ctx, o.call).ShouldNot(Succeed())
		Expect(time.Since(stopped)).To(BeNumerically(">=", drainMax))
		Eventually(p.Done()).Should(BeClosed())
	})
})
