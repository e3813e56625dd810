// Package races_test runs the example operator through the races that the
// library exists to win, each beside a stock control.
package races_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/webhookready/webhookready/envtest"
	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

const patience = time.Minute

var (
	env       *envtest.Environment
	manifests envtest.Manifests
	serial    atomic.Int64
)

func TestRaces(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	RunSpecs(t, "races")
}

var _ = BeforeSuite(func() {
	// Hundreds of managers get killed here. A failure is explained by its pod's Events instead.
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	log.SetOutput(io.Discard)

	manifests = must(envtest.ReadManifests("../../config"))
	env = must(envtest.Start(&stock.Environment{Scheme: operator.NewScheme(), ControlPlaneStartTimeout: 2 * time.Minute}))
	DeferCleanup(env.Stop)
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func withLibrary(ctx context.Context, c envtest.Container) error {
	return run(ctx, c, operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial}))
}

func withStartedChecker(ctx context.Context, c envtest.Container) error {
	return run(ctx, c, operator.Started(c.Webhook))
}

func run(ctx context.Context, c envtest.Container, server operator.Server) error {
	c.Manager.Cache.DefaultNamespaces = map[string]cache.Config{c.Pod.Namespace: {}}
	return operator.Run(ctx, c.Config, c.Manager, server)
}

// release is one copy of the operator.
type release struct {
	*envtest.Operator
	deployed *corev1.Service
}

func install(ctx context.Context) release {
	GinkgoHelper()
	r := release{Operator: must(env.Install(ctx, manifests.In(fmt.Sprint("race-", serial.Add(1)))))}
	r.deployed = must(r.service(ctx))
	return r
}

func (r release) start(ctx context.Context, main envtest.Main) *envtest.Pod {
	GinkgoHelper()
	return must(r.StartPod(ctx, main, envtest.PodOptions{}))
}

func waitReady(ctx context.Context, pod *envtest.Pod) {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = pod.WaitReady(ctx) // The matcher explains a failure better.
	Expect(pod).To(envtest.BeReady())
}

// write applies a new Widget, with no retry. A POST would hide the race: the
// API server holds those for 2 s while their CRD is new.
func (r release) write(ctx context.Context) error {
	widget := &widgetv1.Widget{}
	widget.Namespace, widget.Name = r.Namespace, fmt.Sprint("widget-", serial.Add(1))
	body := fmt.Appendf(nil, "{apiVersion: %s, kind: Widget, metadata: {name: %s}}", widgetv1.GroupVersion, widget.Name)
	if err := env.Client.Patch(ctx, widget, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner("test")); err != nil {
		return err
	}
	if widget.Spec.Color != "blue" {
		return fmt.Errorf("%s was admitted without its webhook", widget.Name)
	}
	return nil
}

func (r release) service(ctx context.Context) (*corev1.Service, error) {
	service := &corev1.Service{}
	err := env.Client.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: "widget-webhook-service"}, service)
	service.ResourceVersion = ""
	return service, err
}

func (r release) endpoints(ctx context.Context) (endpoints []discoveryv1.Endpoint, err error) {
	slices := &discoveryv1.EndpointSliceList{}
	err = env.Client.List(ctx, slices, client.InNamespace(r.Namespace))
	for _, slice := range slices.Items {
		endpoints = append(endpoints, slice.Endpoints...)
	}
	return endpoints, err
}

// expectServiceAsDeployed compares the whole object, managedFields included.
func (r release) expectServiceAsDeployed(ctx context.Context) {
	GinkgoHelper()
	Eventually(r.service).WithArguments(ctx).Should(BeComparableTo(r.deployed))
}

func beOpen() OmegaMatcher { return HaveField("Spec.PublishNotReadyAddresses", BeTrue()) }

func beAFailedCall() OmegaMatcher { return MatchError(ContainSubstring("failed calling webhook")) }
