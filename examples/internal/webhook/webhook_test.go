package webhook_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/envtest"
	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
	widgetv2 "github.com/webhookready/webhookready/examples/api/v2"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

// This is the suite that kubebuilder scaffolds, on stock envtest, with
// WaitForWebhooks in place of its dial loop.

var k8sClient client.Client

func TestWebhooks(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Widget webhooks")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	ctrl.SetLogger(zap.New(zap.WriteTo(GinkgoWriter)))
	env := &stock.Environment{
		Scheme:                   operator.NewScheme(),
		CRDDirectoryPaths:        []string{"../../config/crd.yaml"},
		WebhookInstallOptions:    stock.WebhookInstallOptions{Paths: []string{"../../config/webhooks.yaml"}},
		ControlPlaneStartTimeout: 2 * time.Minute,
	}
	config, err := env.Start()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(env.Stop)
	k8sClient, err = client.New(config, client.Options{Scheme: env.Scheme})
	Expect(err).NotTo(HaveOccurred())

	local := env.WebhookInstallOptions
	server := operator.WebhookReady(
		webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort, CertDir: local.LocalServingCertDir},
		readiness.Options{Config: config})
	running, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() {
		stopped <- operator.Run(running, config, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}, server)
	}()
	DeferCleanup(func() {
		stop()
		Eventually(stopped, time.Minute).Should(Receive(Succeed()))
	})

	Expect(envtest.WaitForWebhooks(ctx, env)).To(Succeed())
})

func newWidget(spec widgetv1.WidgetSpec) *widgetv1.Widget {
	return &widgetv1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "widget-"}, Spec: spec}
}

var _ = Describe("A Widget", func() {
	DescribeTable("gets a color", func(ctx SpecContext, given, want string) {
		widget := newWidget(widgetv1.WidgetSpec{Color: given})
		Expect(k8sClient.Create(ctx, widget)).To(Succeed())
		Expect(widget.Spec.Color).To(Equal(want))
	},
		Entry("by default", "", "blue"),
		Entry("of its own", "red", "red"),
	)

	It("cannot have a negative size", func(ctx SpecContext) {
		Expect(k8sClient.Create(ctx, newWidget(widgetv1.WidgetSpec{Size: -1}))).To(MatchError(ContainSubstring("must not be negative")))

		widget := newWidget(widgetv1.WidgetSpec{Size: 1})
		Expect(k8sClient.Create(ctx, widget)).To(Succeed())
		patch := client.MergeFrom(widget.DeepCopy())
		widget.Spec.Size = -1
		Expect(k8sClient.Patch(ctx, widget, patch)).To(MatchError(ContainSubstring("must not be negative")))
	})

	It("has its size as its length in v2", func(ctx SpecContext) {
		widget := newWidget(widgetv1.WidgetSpec{Size: 3})
		Expect(k8sClient.Create(ctx, widget)).To(Succeed())

		converted := &widgetv2.Widget{}
		Expect(k8sClient.Get(ctx, client.ObjectKeyFromObject(widget), converted)).To(Succeed())
		Expect(converted.Spec).To(Equal(widgetv2.WidgetSpec{Color: "blue", Length: 3}))
	})
})
