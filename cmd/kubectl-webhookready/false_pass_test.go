package main

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/wait"
)

func store(ctx context.Context, text string) {
	GinkgoHelper()
	object := &unstructured.Unstructured{}
	Expect(object.UnmarshalJSON([]byte(text))).To(Succeed())
	Expect(env.Client.Create(ctx, object)).To(Succeed())
	DeferCleanup(func(ctx context.Context) error { return env.Client.Delete(ctx, object) })
}

var _ = Describe("The verdict", func() {
	It("sees a lagging route behind a mutating entry outside the target", func(ctx context.Context) {
		manifests := newManifests(nil)
		var target string
		for _, object := range manifests {
			if config, is := object.(*admissionregistrationv1.ValidatingWebhookConfiguration); is {
				v := config.Webhooks[0].DeepCopy()
				target = "vwc/" + config.Name
				manifests = append(manifests, &admissionregistrationv1.MutatingWebhookConfiguration{
					TypeMeta:   metav1.TypeMeta{APIVersion: "admissionregistration.k8s.io/v1", Kind: "MutatingWebhookConfiguration"},
					ObjectMeta: metav1.ObjectMeta{Name: config.Name},
					Webhooks: []admissionregistrationv1.MutatingWebhook{{
						Name: "first.example.com", ClientConfig: v.ClientConfig, Rules: v.Rules, NamespaceSelector: v.NamespaceSelector,
						SideEffects: v.SideEffects, AdmissionReviewVersions: v.AdmissionReviewVersions,
					}},
				})
			}
		}
		g := install(ctx, manifests)
		g.APIServerPath.SetLag(time.Hour)
		g.startPod(ctx, "/guard")
		g.finishRollout(ctx)
		Eventually(ctx, firstCall).WithArguments(g.Namespace).Should(MatchError(ContainSubstring("first.example.com")))
		Expect(plugin(ctx, "check", target)).To(exitWith(exitNotCallable, "APIServerCannotCall", "first.example.com"))

		waiting := start(ctx, "", "kubectl-webhookready", "wait", target)
		Eventually(waiting.err).Should(gbytes.Say("APIServerCannotCall"))
		g.APIServerPath.SetLag(0)
		Expect(waiting.result()).To(exitWith(exitCallable))
	})

	It("does not pass a Deployment on webhooks that only look like its own", func(ctx context.Context) {
		g := running(ctx, nil)
		deployment := &appsv1.Deployment{}
		Expect(env.Client.Get(ctx, client.ObjectKey{Namespace: g.Namespace, Name: "guard"}, deployment)).To(Succeed())
		// The pod stays, as if a StatefulSet had made it.
		Expect(env.Client.Delete(ctx, deployment)).To(Succeed())
		deployment.ObjectMeta = metav1.ObjectMeta{Namespace: g.Namespace, Name: "guard"}
		deployment.Spec.Selector.MatchLabels, deployment.Spec.Template.Labels = map[string]string{"app": "other"}, map[string]string{"app": "other"}
		deployment.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 9443}}
		Expect(env.Client.Create(ctx, deployment)).To(Succeed())
		g.finishRollout(ctx)
		Eventually(func() result { return plugin(ctx, "check", "svc/guard", "-n", g.Namespace) }).Should(exitWith(exitCallable))

		Expect(g.plugin(ctx, "check")).To(exitWith(exitCannotTell, "NoEntries", "guard.example.com"))
		Expect(g.plugin(ctx, "wait", "--timeout", "1s")).NotTo(exitWith(exitCallable))
	})

	It("forgives no hung call among the calls in a row", func(ctx context.Context) {
		g := running(ctx, nil)
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "callable (proved)"))
		var passed, hung atomic.Bool
		limited, cancel := context.WithCancel(ctx)
		defer cancel()
		config := rest.CopyConfig(env.Config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if !r.URL.Query().Has("dryRun") {
					return next.RoundTrip(r)
				}
				if passed.Load() && !hung.Swap(true) {
					time.AfterFunc(2*time.Second, cancel)
					<-r.Context().Done()
					return nil, r.Context().Err()
				}
				defer passed.Store(true)
				return next.RoundTrip(r)
			})
		})
		Expect(wait.For(limited, config, "deployment/guard", wait.Options{Namespace: g.Namespace})).To(MatchError(ContainSubstring("time ran out after 1 call")))
	})

	It("says so when wait cannot see the rollout", func(ctx context.Context) {
		g := running(ctx, nil)
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "callable (proved)"))
		waitWith := func(code int) *inspect.Result {
			config := rest.CopyConfig(env.Config)
			config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					if strings.HasSuffix(r.URL.Path, "/deployments") {
						return &http.Response{StatusCode: code, Body: http.NoBody}, nil
					}
					return next.RoundTrip(r)
				})
			})
			oneRound, cancel := context.WithCancel(ctx)
			defer cancel()
			inspector := must(inspect.New(config, inspect.Options{
				Target: must(inspect.ParseTarget("service/guard")), Namespace: g.Namespace, Progress: func(*inspect.Result) { cancel() },
			}))
			defer inspector.Close()
			return inspector.Wait(oneRound)
		}
		Expect(waitWith(http.StatusForbidden)).To(And(HaveField("Verdict", inspect.Callable),
			HaveField("Findings", ConsistOf(HaveField("Fix", ContainSubstring("resources: [deployments], verbs: [list]"))))))
		Expect(waitWith(http.StatusInternalServerError)).To(And(HaveField("Verdict", inspect.Unknown),
			HaveField("Findings", ConsistOf(HaveField("Cause", ContainSubstring("list deployments"))))))
	})

	It("takes the denial of an update for the expected one", func(ctx context.Context) {
		g := running(ctx, func(entry *admissionregistrationv1.ValidatingWebhook) {
			entry.Rules[0].Operations = []admissionregistrationv1.OperationType{admissionregistrationv1.Update}
		})
		for _, name := range []string{"forbidden", "allowed"} {
			Expect(env.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: name}})).To(Succeed())
		}
		Expect(g.plugin(ctx, "wait", "--timeout", "10s", "--expect-denied", "-f", fileOf(configMap("forbidden")))).To(exitWith(exitCallable, "denied a dry-run UPDATE"))
		Expect(g.plugin(ctx, "check", "--expect-denied", "-f", fileOf(configMap("allowed")))).To(exitWith(exitNotCallable, "NotDenied"))
	})

	It("names the list that hides a CRD's admission entries", func(ctx context.Context) {
		Expect(plugin(ctx, "check", "crd/widgets.example.com", "--as", "nobody")).To(exitWith(exitCannotTell,
			"resources: [mutatingwebhookconfigurations], verbs: [list]", "resources: [validatingwebhookconfigurations], verbs: [list]"))
	})

	It("refuses a manifest for an aggregated API", func(ctx context.Context) {
		g := running(ctx, nil)
		// The Service does not exist, so the API server dials nothing.
		store(ctx, strings.ReplaceAll(`{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.GROUP"},
			"spec": {"group": "GROUP", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
				"service": {"namespace": "default", "name": "absent"}}}`, "GROUP", "aggregated.example.com"))
		Expect(g.plugin(ctx, "check", "-f", fileOf("{apiVersion: aggregated.example.com/v1, kind: Gadget, metadata: {name: a}}"))).
			To(exitWith(exitUsage, "ManifestRejected", "aggregated API"))
	})
})
