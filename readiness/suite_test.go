package readiness_test

import (
	"context"
	"errors"
	"log"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

const (
	// shortDelay stands for the 15 s of the verdict table.
	shortDelay = 1500 * time.Millisecond
	hookPath   = "/validate"
)

var env *envtest.Environment

func TestReadiness(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(30 * time.Second)
	SetDefaultEventuallyPollingInterval(20 * time.Millisecond)
	SetDefaultConsistentlyDuration(shortDelay + 500*time.Millisecond)
	RunSpecs(t, "Readiness")
}

var _ = BeforeSuite(func() {
	logf.SetLogger(logr.Discard())
	log.SetOutput(GinkgoWriter) // For the server's handshake errors.
	GinkgoT().Setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "2m")
	before := goleak.IgnoreCurrent()
	env = must(envtest.Start(nil))
	DeferCleanup(func() {
		Expect(env.Stop()).To(Succeed())
		Eventually(func() error {
			return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"))
		}).Should(Succeed())
	})
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// operator has the example's manifests, and so its RBAC, with one webhook on ConfigMaps.
type operator struct {
	*envtest.Operator
	manifests     envtest.Manifests
	service       *corev1.Service
	configuration *admissionregistrationv1.ValidatingWebhookConfiguration
}

func newOperator() *operator {
	GinkgoHelper()
	o := &operator{}
	for _, object := range must(envtest.ReadManifests("../examples/config")).In("test-" + rand.String(8)) {
		switch object := object.(type) {
		case *admissionregistrationv1.MutatingWebhookConfiguration, *apiextensionsv1.CustomResourceDefinition:
			continue
		case *admissionregistrationv1.ValidatingWebhookConfiguration:
			o.configuration = object
			hook := &object.Webhooks[0]
			*hook.ClientConfig.Service.Path = hookPath
			hook.Rules[0].APIGroups, hook.Rules[0].Resources = []string{""}, []string{"configmaps"}
		case *corev1.Service:
			o.service = object
		}
		o.manifests = append(o.manifests, object)
	}
	return o
}

func (o *operator) install(ctx context.Context, except ...client.Object) *operator {
	GinkgoHelper()
	o.Operator = must(env.Install(ctx, slices.DeleteFunc(slices.Clone(o.manifests), func(object client.Object) bool {
		return slices.Contains(except, object)
	})))
	DeferCleanup(o.Uninstall)
	return o
}

// call makes the API server call the webhook. It fails unless the handler answered.
func (o *operator) call(ctx context.Context) error {
	err := env.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "call"}}, client.DryRunAll)
	if err == nil {
		return errors.New("the webhook was not called")
	} else if denied, _ := ContainSubstring(handlerSays).Match(err.Error()); denied {
		return nil
	}
	return err
}

const handlerSays = "the handler answered"

func denyAll(calls *atomic.Int64) http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		calls.Add(1)
		return admission.Denied(handlerSays)
	})}
}

func (o *operator) liveService(ctx context.Context) (*corev1.Service, error) {
	service := &corev1.Service{}
	return service, env.Client.Get(ctx, client.ObjectKeyFromObject(o.service), service)
}

func (o *operator) isOpen(ctx context.Context) (bool, error) {
	service, err := o.liveService(ctx)
	return service.Spec.PublishNotReadyAddresses, err
}

func (o *operator) events(ctx context.Context) ([]corev1.Event, error) {
	var events corev1.EventList
	err := env.Client.List(ctx, &events, client.InNamespace(o.Namespace))
	return events.Items, err
}

func (o *operator) editConfiguration(ctx context.Context, edit func([]admissionregistrationv1.ValidatingWebhook)) {
	GinkgoHelper()
	live := &admissionregistrationv1.ValidatingWebhookConfiguration{}
	Expect(env.Client.Get(ctx, client.ObjectKeyFromObject(o.configuration), live)).To(Succeed())
	edit(live.Webhooks)
	Expect(env.Client.Update(ctx, live)).To(Succeed())
}

// pod runs a manager with the library.
type pod struct {
	*envtest.Pod
	options readiness.Options
	// adjust changes the server's options; register replaces the usual handler.
	adjust   func(*webhook.Options)
	register func(*readiness.Server)

	server atomic.Pointer[readiness.Server]
	began  atomic.Pointer[time.Time]
	// heldBack fails a readiness check that the library knows nothing of.
	heldBack atomic.Bool
	// calls counts the reviews that the handler got; requests, the library's own to the API server.
	calls, requests atomic.Int64
}

// longWait is for specs in which no time limit may be what makes the pod Ready.
var longWait = readiness.Options{Limits: readiness.Limits{Delay: time.Hour}}

// shortWait has the default ten minutes for a fresh install.
var shortWait = readiness.Options{Limits: readiness.Limits{Delay: shortDelay}}

// notFresh makes the install look old.
var notFresh = readiness.Options{Limits: readiness.Limits{Delay: shortDelay, InstallDelay: shortDelay}}

func (o *operator) start(ctx context.Context, options readiness.Options) *pod {
	GinkgoHelper()
	return (&pod{options: options}).start(ctx, o)
}

func (p *pod) start(ctx context.Context, o *operator) *pod {
	GinkgoHelper()
	p.Pod = must(o.StartPod(ctx, p.main, envtest.PodOptions{}))
	Eventually(p.server.Load).ShouldNot(BeNil())
	return p
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *pod) main(ctx context.Context, container envtest.Container) error {
	options, now := p.options, time.Now()
	options.Config, options.Dial = rest.CopyConfig(container.Config), container.Dial
	options.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			p.requests.Add(1)
			return next.RoundTrip(r)
		})
	})
	if p.adjust != nil {
		p.adjust(&container.Webhook)
	}
	srv := readiness.NewServer(container.Webhook, options)
	container.Manager.WebhookServer = srv
	mgr, err := manager.New(container.Config, container.Manager)
	if err != nil {
		return err
	}
	if mgr.GetWebhookServer(); p.register != nil {
		p.register(srv)
	} else {
		srv.Register(hookPath, denyAll(&p.calls))
	}
	if err := errors.Join(mgr.AddReadyzCheck("webhook", srv.Check), mgr.AddReadyzCheck("other", func(*http.Request) error {
		if p.heldBack.Load() {
			return errors.New("held back")
		}
		return nil
	})); err != nil {
		return err
	}
	p.began.Store(&now)
	p.server.Store(srv)
	return mgr.Start(srv.DrainContext(ctx))
}

func (p *pod) status() readiness.Status { return p.server.Load().Status() }

// waitReady returns how long after its start the pod was Ready.
func (p *pod) waitReady() time.Duration {
	GinkgoHelper()
	Eventually(p.Ready).Should(BeTrue(), func() string { return errors.Join(asErrors(p.status())...).Error() })
	return time.Since(*p.began.Load())
}

func asErrors(status readiness.Status) []error {
	all := []error{errors.New("the pod is not Ready")}
	for _, finding := range status.Findings() {
		all = append(all, finding)
	}
	return all
}

// haveStage matches a Status.
func haveStage(stage diagnosis.Stage, outcome readiness.Outcome, findings ...OmegaMatcher) OmegaMatcher {
	matchers := []OmegaMatcher{HaveField("Stage", stage), HaveField("Outcome", outcome)}
	for _, finding := range findings {
		matchers = append(matchers, HaveField("Findings", ContainElement(finding)))
	}
	return HaveField("Stages", ContainElement(And(matchers...)))
}

// finding matches a finding by its code, and by phrases of its message.
func finding(reason diagnosis.Reason, phrases ...string) OmegaMatcher {
	matchers := []OmegaMatcher{HaveField("Reason", reason)}
	for _, phrase := range phrases {
		matchers = append(matchers, MatchError(ContainSubstring(phrase)))
	}
	return And(matchers...)
}

func haveNoFindings() OmegaMatcher { return HaveField("Findings()", BeEmpty()) }

func haveEvent(reason string, phrase string) OmegaMatcher {
	return ContainElement(And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(phrase))))
}
