package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/wait"
)

func firstCall(ctx context.Context, namespace string) error {
	return env.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "first"}}, client.DryRunAll)
}

func ignore(entry *admissionregistrationv1.ValidatingWebhook) {
	entry.FailurePolicy = ptr.To(admissionregistrationv1.Ignore)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var _ = Describe("check", func() {
	It("proves an entry by each kind of target", func(ctx context.Context) {
		g := running(ctx, nil)
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "guard.example.com", "callable (proved)"))
		for _, target := range [][]string{{"svc/guard"}, {"deployment", "guard"}, {"validatingwebhookconfiguration/guard-" + g.Namespace}, nil} {
			Expect(plugin(ctx, append([]string{"check", "-n", g.Namespace}, target...)...)).To(exitWith(exitCallable, "webhooks: 1 callable"))
		}
	})

	It("keeps the shape of its JSON", func(ctx context.Context) {
		g := install(ctx, newManifests(nil))
		got := g.plugin(ctx, "check", "-o", "json", "--no-probes")
		Expect(got).To(exitWith(exitNotCallable))
		Expect(strings.ReplaceAll(got.Out, g.Namespace, "NS")).To(MatchJSON(`{
			"version": 1, "target": "deployment/guard", "verdict": "NotCallable",
			"findings": [{"severity": "Warning", "stage": "service", "reason": "RolloutIncomplete",
				"cause": "the rollout of Deployment NS/guard is not complete",
				"evidence": "1 pod wanted, 0 exist, 0 are up to date, 0 are available", "fix": "wait; if it stalls, check the newest pods"}],
			"webhooks": [{"kind": "ValidatingWebhookConfiguration", "owner": "guard-NS", "name": "guard.example.com",
				"url": "https://guard.NS.svc:443/guard", "failOpen": false, "verdict": "NotCallable", "proved": [], "inferred": [],
				"findings": [{"severity": "Fault", "stage": "service", "reason": "NoEndpoints", "cause": "Service NS/guard has no ready endpoint",
					"evidence": "its EndpointSlices list no ready address for the port", "fix": "get a pod that the Service selects running and ready"}]}]}`))
	})

	It("fails every time for one pod of three that lacks the handler", func(ctx context.Context) {
		g := running(ctx, nil)
		g.startPod(ctx, "/guard")
		old := g.startPod(ctx, "/older")
		named := exitWith(exitNotCallable, "pod "+old.Name().Name+" has no handler at /guard")
		Eventually(ctx, g.plugin).WithArguments("check").Should(named)
		for range 10 {
			Expect(g.plugin(ctx, "check")).To(named)
		}
	})

	It("gets a valid object of every built-in kind that it probes with to a validating webhook", func(ctx context.Context) {
		kinds := strings.Fields(`/configmaps /pods /services /serviceaccounts /secrets /namespaces /persistentvolumeclaims apps/deployments apps/statefulsets
			apps/daemonsets apps/replicasets batch/jobs batch/cronjobs networking.k8s.io/ingresses networking.k8s.io/networkpolicies
			policy/poddisruptionbudgets rbac.authorization.k8s.io/roles`)
		manifests := newManifests(nil)
		for _, object := range manifests {
			if config, is := object.(*admissionregistrationv1.ValidatingWebhookConfiguration); is {
				for i, kind := range kinds {
					entry := config.Webhooks[0].DeepCopy()
					group, plural, _ := strings.Cut(kind, "/")
					entry.Name, entry.Rules[0].APIGroups, entry.Rules[0].Resources = fmt.Sprintf("%s.k%d.example.com", plural, i), []string{group}, []string{plural}
					entry.NamespaceSelector, entry.ObjectSelector = nil, &metav1.LabelSelector{MatchLabels: map[string]string{"guarded": "yes"}}
					config.Webhooks = append(config.Webhooks, *entry)
				}
			}
		}
		g := install(ctx, manifests)
		g.startPod(ctx, "/guard")
		Eventually(func() []inspect.Webhook { return g.plugin(ctx, "check", "-o", "json").Report().Webhooks }).
			Should(And(HaveLen(len(kinds)+1), HaveEach(HaveField("Basis", inspect.Proved))))
		Expect(g.real.Load()).To(BeZero())
	})

	It("prints the rules that a user lacks, and needs only those", func(ctx context.Context) {
		g := running(ctx, nil)
		target := "validatingwebhookconfiguration/guard-" + g.Namespace
		check := func() result { return plugin(ctx, "check", target, "--as", g.Namespace) }
		Expect(check()).To(exitWith(exitCannotTell, "PermissionDenied", "resources: [validatingwebhookconfigurations]", "verbs: [get]"))
		grant(ctx, g.Namespace, rbacv1.PolicyRule{APIGroups: []string{"admissionregistration.k8s.io"}, Resources: []string{"validatingwebhookconfigurations"}, Verbs: []string{"get"}})
		Eventually(check).Should(exitWith(exitCannotTell, "resources: [services]"))
		grant(ctx, g.Namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"create"}})
		Eventually(check).Should(exitWith(exitCallable, "callable (proved)", "warning", "resources: [services]"))
		grant(ctx, g.Namespace, rbacv1.PolicyRule{APIGroups: []string{"", "discovery.k8s.io"}, Resources: []string{"services", "endpointslices"}, Verbs: []string{"get", "list"}})
		Eventually(check).Should(exitWith(exitCallable, "resources: [pods/portforward], verbs: [create]", "resources: [pods/proxy], verbs: [get]"))
	})

	It("cannot tell where the API server is away", func(ctx context.Context) {
		away := httptest.NewTLSServer(nil)
		away.Close()
		Expect(plugin(ctx, "check", "--server", away.URL)).To(exitWith(exitCannotTell, "APIUnavailable", "connection refused"))
	})
})

var _ = Describe("wait", func() {
	It("outlasts a missing target, a rollout and a lagging route", func(ctx context.Context) {
		manifests := newManifests(nil)
		var namespace string
		for _, object := range manifests {
			namespace = max(namespace, object.GetNamespace())
		}
		waiting := start(ctx, "", "kubectl-webhookready", "wait", "deployment/guard", "-n", namespace)
		Eventually(waiting.err).Should(gbytes.Say("TargetMissing"))
		g := install(ctx, manifests)
		g.APIServerPath.SetLag(time.Hour)
		g.startPod(ctx, "/guard")
		Eventually(waiting.err).Should(gbytes.Say("RolloutIncomplete"))
		g.finishRollout(ctx)
		Eventually(waiting.err).Should(gbytes.Say("APIServerCannotCall"))
		Expect(firstCall(ctx, namespace)).To(MatchError(ContainSubstring("failed calling webhook")), "Ready alone is not enough")
		Expect(waiting.exit).NotTo(Receive())

		g.APIServerPath.SetLag(0)
		Expect(waiting.result()).To(exitWith(exitCallable))
		Expect(firstCall(ctx, namespace)).To(Succeed())
	})

	It("makes as many calls as asked for, and writes nothing but dry runs", func(ctx context.Context) {
		g := running(ctx, nil)
		var lock sync.Mutex
		var writes []string
		config := rest.CopyConfig(env.Config)
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/portforward") {
					lock.Lock()
					writes = append(writes, r.URL.String())
					lock.Unlock()
				}
				return next.RoundTrip(r)
			})
		})
		Expect(wait.For(ctx, config, "deployment/guard", wait.Options{Namespace: g.Namespace, Calls: 12})).To(Succeed())
		Expect(g.reviews.Load()).To(BeNumerically(">=", 12))
		lock.Lock()
		defer lock.Unlock()
		Expect(writes).To(HaveEach(ContainSubstring("dryRun=All")))
		stored := &corev1.ConfigMapList{}
		Expect(env.Client.List(ctx, stored, client.InNamespace(g.Namespace))).To(Succeed())
		Expect(stored.Items).To(BeEmpty())
	})

	It("prints what check would on timeout, and returns the findings to Go", func(ctx context.Context) {
		g := install(ctx, newManifests(nil))
		Expect(g.plugin(ctx, "wait", "--timeout", "3s")).To(exitWith(exitNotCallable, "timed out", "NoEndpoints", "fix"))

		limited, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		Expect(wait.For(limited, env.Config, "service/guard", wait.Options{Namespace: g.Namespace})).
			To(And(MatchError(context.DeadlineExceeded), envtest.HaveReason(diagnosis.NoEndpoints)))
	})

	It("prints the last whole round if time runs out while a call hangs", func(ctx context.Context) {
		g := running(ctx, func(entry *admissionregistrationv1.ValidatingWebhook) { entry.TimeoutSeconds = ptr.To[int32](3) })
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "callable (proved)"))
		g.APIServerPath.SetFault(envtest.BlackHole)
		limited, cancel := context.WithCancel(ctx)
		defer cancel()
		waiting := start(limited, "", "kubectl-webhookready", "wait", "deployment/guard", "-n", g.Namespace, "-f", fileOf(configMap("allowed")))
		Eventually(waiting.err).Should(gbytes.Say("APIServerCannotCall"))
		// After the pause of 2 s, late in the next round, but before the API server gives up.
		defer time.AfterFunc(4600*time.Millisecond, cancel).Stop()
		Expect(waiting.result()).To(And(exitWith(exitNotCallable, "APIServerCannotCall"), HaveField("Out", Not(ContainSubstring("no reply in time")))))
	})

	It("proves an entry under Ignore only by a denial", func(ctx context.Context) {
		g := install(ctx, newManifests(ignore))
		g.APIServerPath.SetLag(time.Hour)
		g.startPod(ctx, "/guard")
		g.finishRollout(ctx)
		waiting := start(ctx, "\ufeff"+configMap("forbidden"), "kubectl-webhookready", "wait", "deployment/guard", "-n", g.Namespace, "-f", "-", "--expect-denied")
		Eventually(waiting.err).Should(gbytes.Say("NotDenied"))
		g.APIServerPath.SetLag(0)
		Expect(waiting.result()).To(exitWith(exitCallable, "it denied a dry-run CREATE of ConfigMap"))

		Expect(g.plugin(ctx, "wait", "-f", fileOf(configMap("allowed")))).To(exitWith(exitCannotTell, "gave up", "NotProved", "--expect-denied"))
	})

	It("advises a Go caller in terms of its options, and honours them", func(ctx context.Context) {
		g := running(ctx, nil)
		// Nothing can be inferred here, as there is no port-forward.
		options := wait.Options{Namespace: g.Namespace, NoProbes: true, AcceptInferred: true}
		Expect(wait.For(ctx, env.Config, "deployment/guard", options)).To(MatchError(And(
			ContainSubstring("probes are turned off"), ContainSubstring("Options.Manifests"), Not(ContainSubstring("settle for less")))))
		Expect(g.reviews.Load()).To(BeZero())
	})

	It("refuses an empty target from Go", func(ctx context.Context) {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		Expect(wait.For(ended, env.Config, "", wait.Options{})).To(envtest.HaveReason(diagnosis.InvalidOption))
	})

	It("dry-runs a directory of manifests, of which one exists and one is of a kind that it has no probe for", func(ctx context.Context) {
		g := running(ctx, func(entry *admissionregistrationv1.ValidatingWebhook) {
			entry.Rules[0].Resources, entry.Rules[0].Operations = []string{"limitranges"}, []admissionregistrationv1.OperationType{admissionregistrationv1.Update}
		})
		Expect(env.Client.Create(ctx, &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: "there"}})).To(Succeed())
		dir := filepath.Dir(fileOf(configMap("new") + "---\napiVersion: v1\nkind: LimitRange\nmetadata: {name: there}\n"))
		Expect(g.plugin(ctx, "wait", "-f", dir)).To(exitWith(exitCallable, "dry-run UPDATE of LimitRange"))
		Expect(g.plugin(ctx, "check", "-f", fileOf(configMap("Not_A_Name")))).To(exitWith(exitUsage, "ManifestRejected", "RFC 1123"))
		Expect(g.plugin(ctx, "check", "-f", fileOf("{apiVersion: later.example.com/v1, kind: Gadget, metadata: {name: a}}"))).
			To(exitWith(exitCannotTell, "TargetMissing", "Gadget"))
	})
})

var _ = Describe("The command line", func() {
	DescribeTable("exits with 2 for",
		func(ctx context.Context, line, message string) {
			Expect(plugin(ctx, strings.Fields(line)...)).To(exitWith(exitUsage, message))
		},
		Entry(nil, "chek", "Did you mean this? check"),
		Entry(nil, "wait", "needs a TARGET"),
		Entry(nil, "check pod/a", "not KIND/NAME"),
		Entry(nil, "check svc/a svc/b", "one TARGET"),
		Entry(nil, "check deployment/typo", "does not exist in namespace default"),
		Entry(nil, "check crd/typo.example.com", "does not exist"),
		Entry(nil, "check -o yaml", "not text or json"),
		Entry(nil, "check -n ../a", "not valid"),
		Entry(nil, "check --context other", "other"),
		Entry(nil, "check -f absent.yaml", "absent.yaml"),
		Entry(nil, "check -f -", "reading stdin: it holds no objects"),
		Entry(nil, "wait svc/a --timeout 30", "missing unit"),
		Entry(nil, "wait svc/a --timeout 0s", "more than 0"),
		Entry(nil, "wait svc/a --calls 0", "at least 1"),
		Entry(nil, "wait svc/a --expect-denied", "needs a manifest"),
	)

	It("completes under the name that kubectl calls", func(ctx context.Context) {
		complete := func(args ...string) string {
			return start(ctx, "", append([]string{"/bin/" + completerName}, args...)...).result().Out
		}
		Expect(complete("w")).To(HavePrefix("wait"))
		Expect(complete("wait", "dep")).To(HavePrefix("deployment/\n"))
		Expect(complete("check", "-n", "default", "svc/kub")).To(HavePrefix("svc/kubernetes\n"))
		Expect(complete("check", "-n", "")).To(ContainSubstring("kube-system\n"))
	})

	It("rewrites one line of progress on a terminal, and elsewhere prints only changes", func() {
		var report inspect.Result
		Expect(json.Unmarshal([]byte(`{"findings": [{"severity": "Fault", "reason": "NoEndpoints", "cause": "a cause that is too long for the line"}]}`), &report)).To(Succeed())
		shown := func(width int) string {
			var out strings.Builder
			p := &progress{out: &out, width: width, began: time.Now()}
			p.show(&report)
			p.show(&report)
			return out.String()
		}
		Expect(shown(0)).To(MatchRegexp(`^\[\S+\] waiting: NoEndpoints: a cause that is too long for the line\n$`))
		Expect(strings.Split(shown(40), clearLine)).To(HaveExactElements(BeEmpty(), HaveLen(39), HaveLen(39)))
	})
})
