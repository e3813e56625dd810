package races_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

var _ = It("No call fails once one replica is Ready, while lagging routes still list two that are slow to be Ready", Label("race"), func(ctx SpecContext) {
	r := install(ctx)
	DeferCleanup(r.Uninstall)

	var warm [3]atomic.Bool
	var pods [3]*envtest.Pod
	for i := range pods {
		servers := make(chan *readiness.Server, 1)
		pods[i] = r.start(ctx, func(ctx context.Context, c envtest.Container) error {
			warmedUp := func(*http.Request) error {
				if !warm[i].Load() {
					return errors.New("still warming up")
				}
				return nil
			}
			server := operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial, Checks: []healthz.Checker{warmedUp}})
			servers <- server.Webhook.(*readiness.Server)
			return run(ctx, c, server)
		})
		Eventually((<-servers).Status).Should(HaveField("Stages", HaveEach(HaveField("Outcome", readiness.OutcomePassed))))
	}
	// With no lag yet, a published endpoint is a routed one.
	Eventually(r.endpoints).WithArguments(ctx).Should(And(HaveLen(len(pods)), HaveEach(HaveField("Conditions.Ready", HaveValue(BeTrue())))))
	Expect(r.service(ctx)).To(beOpen())

	r.SetLag(15 * time.Second)
	warm[0].Store(true)
	waitReady(ctx, pods[0])

	var calls errgroup.Group
	var failed atomic.Int32
	for range 20 {
		calls.Go(func() error {
			err := r.write(ctx)
			if err != nil {
				failed.Add(1)
			}
			return err
		})
	}
	err := calls.Wait()
	Expect(err).NotTo(HaveOccurred(), "%d of 20 calls failed", failed.Load())
})
