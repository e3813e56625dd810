package envtest_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/envtest"
)

var env *envtest.Environment

func TestEnvtest(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(30 * time.Second)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	SetDefaultConsistentlyDuration(500 * time.Millisecond)
	RunSpecs(t, "envtest")
}

var _ = BeforeSuite(func() {
	logf.SetLogger(logr.Discard())
	GinkgoT().Setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "2m")
	// Every call in the suite would fail if the API server used this proxy, where nothing listens.
	GinkgoT().Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	before := goleak.IgnoreCurrent()

	var err error
	env, err = envtest.Start(nil)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() {
		Expect(env.Stop()).To(Succeed())
		Eventually(func() error {
			return goleak.Find(before, goleak.IgnoreAnyFunction(ginkgoRunner), goleak.IgnoreAnyFunction(stockPoller))
		}).Should(Succeed())
	})
})

const (
	ginkgoRunner = "github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"
	// Stock envtest leaves this running when a binary is missing, as it is in one spec.
	stockPoller = "sigs.k8s.io/controller-runtime/pkg/internal/testing/process.pollURLUntilOK"
)

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func find[T client.Object](manifests envtest.Manifests) (found T) {
	GinkgoHelper()
	for _, object := range manifests {
		if found, ok := object.(T); ok {
			return found
		}
	}
	Fail("the manifests have no such object")
	return found
}

func install(ctx context.Context, edits ...func(envtest.Manifests)) *envtest.Operator {
	GinkgoHelper()
	manifests := must(envtest.ReadManifests("testdata")).In("test-" + rand.String(8))
	for _, edit := range edits {
		edit(manifests)
	}
	operator := must(env.Install(ctx, manifests))
	DeferCleanup(operator.Uninstall)
	return operator
}

// labeller is a stock operator whose readiness and exit the test controls.
type labeller struct {
	*envtest.Pod
	container atomic.Pointer[envtest.Container]
	unready   atomic.Bool
	// host is the address that the webhook server binds.
	host string
	// linger, if set, keeps it serving after SIGTERM until it is closed.
	linger chan struct{}
}

func (l *labeller) main(ctx context.Context, container envtest.Container) error {
	l.container.Store(&container)
	container.Webhook.Host = l.host
	container.Manager.WebhookServer = webhook.NewServer(container.Webhook)
	mgr, err := manager.New(container.Config, container.Manager)
	if err != nil {
		return err
	}
	mgr.GetWebhookServer().Register("/label", labelWith(container.Pod.Name))
	started := mgr.GetWebhookServer().StartedChecker()
	if err := mgr.AddReadyzCheck("test", func(r *http.Request) error {
		if l.unready.Load() {
			return errors.New("told to be unready")
		}
		return started(r)
	}); err != nil {
		return err
	}
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() {
		if l.linger != nil {
			<-l.linger
		}
		stop()
	})
	return mgr.Start(serving)
}

func labelWith(name string) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Patched("", webhook.JSONPatchOp{Operation: "replace", Path: "/metadata/labels/served-by", Value: name})
	})}
}

func (l *labeller) start(ctx context.Context, operator *envtest.Operator, options envtest.PodOptions) *labeller {
	GinkgoHelper()
	l.Pod = must(operator.StartPod(ctx, l.main, options))
	Eventually(l.Pod).Should(envtest.BeReady())
	return l
}

func startLabeller(ctx context.Context, operator *envtest.Operator) *labeller {
	GinkgoHelper()
	return (&labeller{}).start(ctx, operator, envtest.PodOptions{})
}

// callThrough makes the API server call the webhook, and returns who answered.
func callThrough(ctx context.Context, api client.Client, namespace string) (string, error) {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "call", Labels: map[string]string{"served-by": "nobody"},
	}}
	err := api.Create(ctx, object, client.DryRunAll)
	return object.Labels["served-by"], err
}

func servedBy(ctx context.Context, operator *envtest.Operator) func() (string, error) {
	return func() (string, error) { return callThrough(ctx, env.Client, operator.Namespace) }
}

func callError(ctx context.Context, operator *envtest.Operator) func() error {
	return func() error {
		_, err := callThrough(ctx, env.Client, operator.Namespace)
		return err
	}
}

func failWith(text string) OmegaMatcher { return MatchError(ContainSubstring(text)) }
