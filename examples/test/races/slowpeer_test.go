package races_test

import (
	"context"
	"errors"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

var _ = It("The first call passes when lagging routes list only a replica that is not Ready", Label("race"), func(ctx SpecContext) {
	objects := manifests.In("slow-peer")
	for _, object := range objects {
		if configuration, ok := object.(*admissionregistrationv1.MutatingWebhookConfiguration); ok {
			configuration.Webhooks[0].TimeoutSeconds = ptr.To[int32](5)
		}
	}
	r := release{Operator: must(env.Install(ctx, objects))}
	DeferCleanup(r.Uninstall)

	servers := make(chan *readiness.Server, 1)
	r.start(ctx, func(ctx context.Context, c envtest.Container) error {
		cold := func(*http.Request) error { return errors.New("still warming up") }
		server := operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial, Checks: []healthz.Checker{cold}})
		servers <- server.Webhook.(*readiness.Server)
		return run(ctx, c, server)
	})
	Eventually((<-servers).Status).Should(HaveField("Stages", HaveEach(HaveField("Outcome", readiness.OutcomePassed))))

	r.SetLag(20 * time.Second)
	waitReady(ctx, r.start(ctx, withLibrary))
	Expect(r.write(ctx)).To(Succeed())
})
