package operator_test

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

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	widgetv2 "github.com/webhookready/webhookready/examples/api/v2"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

// Copy this suite to test your operator as it is deployed: from its manifests,
// under its RBAC, and behind its Service.

var env *envtest.Environment

func TestOperator(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	RunSpecs(t, "Widget operator")
}

var _ = BeforeSuite(func() {
	ctrl.SetLogger(zap.New(zap.WriteTo(GinkgoWriter)))
	var err error
	env, err = envtest.Start(&stock.Environment{Scheme: operator.NewScheme(), ControlPlaneStartTimeout: 2 * time.Minute})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(env.Stop)
})

// runManager is main.go, with the container's settings in place of flags.
func runManager(ctx context.Context, c envtest.Container) error {
	server := operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial})
	return operator.Run(ctx, c.Config, c.Manager, server)
}

var _ = Describe("The operator", func() {
	var installed *envtest.Operator

	BeforeEach(func(ctx SpecContext) {
		manifests, err := envtest.ReadManifests("../../config")
		Expect(err).NotTo(HaveOccurred())
		installed, err = env.Install(ctx, manifests)
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(installed.Uninstall)
	})

	startPod := func(ctx context.Context) *envtest.Pod {
		GinkgoHelper()
		pod, err := installed.StartPod(ctx, runManager, envtest.PodOptions{})
		Expect(err).NotTo(HaveOccurred())
		return pod
	}

	// A v2 Widget needs all three webhooks.
	createWidget := func(ctx context.Context) *widgetv2.Widget {
		GinkgoHelper()
		widget := &widgetv2.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "widget-"}, Spec: widgetv2.WidgetSpec{Length: 3}}
		Expect(env.Client.Create(ctx, widget)).To(Succeed())
		Expect(widget.Spec).To(Equal(widgetv2.WidgetSpec{Color: "blue", Length: 3}))
		return widget
	}

	It("serves the first call after Ready, although routes lag", func(ctx SpecContext) {
		installed.SetLag(time.Second)
		Eventually(startPod(ctx)).Should(envtest.BeReady())
		widget := createWidget(ctx)

		Eventually(func(g Gomega) {
			g.Expect(env.Client.Get(ctx, client.ObjectKeyFromObject(widget), widget)).To(Succeed())
			g.Expect(widget.Status.ObservedGeneration).To(Equal(widget.Generation))
		}).Should(Succeed())
	})

	It("waits for a certificate that comes late", func(ctx SpecContext) {
		Expect(installed.SetCertificate(envtest.Certificate{})).To(Succeed())
		pod := startPod(ctx)
		Eventually(pod).Should(envtest.HaveReason(diagnosis.CertificateMissing))
		Expect(pod).NotTo(envtest.BeReady())

		Expect(installed.SetCertificate(installed.Certificate)).To(Succeed())
		Eventually(pod).Should(envtest.BeReady())
		createWidget(ctx)
	})

	It("waits for the caBundle to be injected", func(ctx SpecContext) {
		Expect(installed.SetCABundle(ctx, nil)).To(Succeed())
		pod := startPod(ctx)
		Eventually(pod).Should(envtest.HaveReason(diagnosis.CABundleEmpty))
		Expect(pod).NotTo(envtest.BeReady())

		Expect(installed.SetCABundle(ctx, installed.Certificate.CAPEM)).To(Succeed())
		Eventually(pod).Should(envtest.BeReady())
		createWidget(ctx)
	})

	It("says so when only the API server cannot reach it", func(ctx SpecContext) {
		installed.APIServerPath.SetFault(envtest.NoRoute)
		pod := startPod(ctx)
		Eventually(pod).Should(envtest.HaveReason(diagnosis.APIServerCannotCall))
		Expect(pod).NotTo(envtest.BeReady())

		installed.APIServerPath.SetFault(envtest.NoFault)
		Eventually(pod).Should(envtest.BeReady())
		createWidget(ctx)
	})
})
