//go:build e2e

package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
	"github.com/webhookready/webhookready/wait"
)

var pluginBuild = sync.OnceValues(func() (string, error) { return cluster.Build(context.Background(), "cmd/kubectl-webhookready") })

func pluginBinary() string {
	GinkgoHelper()
	binary, err := pluginBuild()
	Expect(err).NotTo(HaveOccurred())
	return binary
}

// pluginRun is one run of the plugin with -o json.
type pluginRun struct {
	inspect.Result
	Exit           int
	Ended          time.Time
	CPU            time.Duration
	stdout, stderr string
}

func (r pluginRun) GomegaString() string {
	return fmt.Sprintf("exit %d\n%s%s", r.Exit, r.stderr, r.stdout)
}

// pluginStart starts the plugin, and returns a function that waits for it.
func pluginStart(ctx context.Context, operator *fixture.Operator, args ...string) func() pluginRun {
	GinkgoHelper()
	var stdout, stderr bytes.Buffer
	cmd := operator.Cluster.Command(ctx, pluginBinary(), append(args, "--namespace", operator.Namespace, "--output", "json")...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	Expect(cmd.Start()).To(Succeed())
	return func() pluginRun {
		GinkgoHelper()
		_ = cmd.Wait() // The exit code is part of the result.
		run := pluginRun{Exit: cmd.ProcessState.ExitCode(), Ended: time.Now(), stdout: stdout.String(), stderr: stderr.String()}
		run.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		Expect(json.Unmarshal(stdout.Bytes(), &run.Result)).To(Succeed(), run.stderr)
		return run
	}
}

func pluginTarget(operator *fixture.Operator) string { return "deployment/" + operator.Deployment.Name }

func pluginCheck(ctx context.Context, operator *fixture.Operator) pluginRun {
	GinkgoHelper()
	return pluginStart(ctx, operator, "check", pluginTarget(operator))()
}

// pluginFinds matches a run with that exit code and a finding with that reason and all those phrases.
func pluginFinds(exit int, reason diagnosis.Reason, phrases ...string) OmegaMatcher {
	return And(HaveField("Exit", exit), Satisfy(func(run pluginRun) bool {
		findings := slices.Clone(run.Findings)
		for _, webhook := range run.Webhooks {
			findings = append(findings, webhook.Findings...)
		}
		return slices.ContainsFunc(findings, func(f inspect.Finding) bool {
			return f.Reason == reason && f.Fix != "" &&
				!slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(f.Error(), phrase) })
		})
	}))
}

// pluginRaceLag installs a Ping operator whose route opens late, with wait already running.
// It returns how long after the route opened wait returned.
func pluginRaceLag(ctx context.Context, c *cluster.Cluster, operator *fixture.Operator) time.Duration {
	GinkgoHelper()
	thaw := fixture.Freeze(c.ControlPlane)
	finish := pluginStart(ctx, operator, "wait", pluginTarget(operator), "--timeout", fixture.Patience.String())
	operator.Install(ctx)
	operator.WaitReady(ctx)
	By("seeing that Ready alone is not enough")
	early, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	Expect(operator.FirstCall(early)).NotTo(Succeed())

	clusterIP := operator.ClusterIP(ctx)
	thaw()
	opened := make(chan time.Time, 1)
	go func() { opened <- routeOpens(ctx, operator, clusterIP) }()
	run := finish()
	Expect(operator.FirstCall(ctx)).To(Succeed())
	Expect(run).To(HaveField("Exit", 0))
	return run.Ended.Sub(<-opened)
}

var _ = Describe("kubectl webhookready", Label("plugin"), func() {
	It("waits out a lagging route of a Ping operator, then proves each webhook and stores nothing", Label("ci"), func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, fixture.Options{Readiness: fixture.Ping})
		pluginRaceLag(ctx, c, operator)

		stored := func() string {
			listing, err := c.Kubectl(ctx, "get", "widgets,configmaps,services", "--namespace", operator.Namespace, "--output", "yaml")
			Expect(err).NotTo(HaveOccurred())
			return listing
		}
		before := stored()
		run := pluginCheck(ctx, operator)
		Expect(run).To(HaveField("Exit", 0))
		Expect(run.Webhooks).To(And(HaveLen(3), HaveEach(And(
			HaveField("Basis", inspect.Proved), HaveField("Findings", BeEmpty()),
			HaveField("Proved", ContainElements(ContainSubstring("port-forward"), ContainSubstring("pod proxy"), ContainSubstring("has a handler"))),
		))))
		Expect(stored()).To(Equal(before))
	})

	It("fails every check for one bad pod of three", Label("ci"), func(ctx context.Context) {
		operator := fixture.Deploy(ctx, anyCluster(ctx), fixture.Options{Readiness: fixture.Started, Replicas: 2})
		operator.WaitCallable(ctx)
		bad := pluginAddStranger(ctx, operator)
		for range 10 {
			Expect(pluginCheck(ctx, operator)).To(pluginFinds(1, diagnosis.ForeignEndpoint, bad.Name, "stranger.example"))
		}
		text, _ := operator.Cluster.Command(ctx, pluginBinary(), "check", "mwc/"+operator.Mutating.Name).Output()
		GinkgoWriter.Println(string(text))
		Expect(string(text)).To(And(ContainSubstring("NOT CALLABLE"), ContainSubstring("2 of 3 endpoints")))
	})

	It("uses the canary, also from Go", func(ctx context.Context) {
		c := anyCluster(ctx)
		operator := fixture.New(ctx, c, fixture.Options{})
		operator.Install(ctx)
		limited, cancel := context.WithTimeout(ctx, fixture.Patience)
		defer cancel()
		Expect(wait.For(limited, c.Config, pluginTarget(operator), wait.Options{Namespace: operator.Namespace})).To(Succeed())
		Expect(operator.FirstCall(ctx)).To(Succeed())

		run := pluginStart(ctx, operator, "wait", pluginTarget(operator), "--no-probes")()
		Expect(run).To(HaveField("Exit", 0))
		Expect(run.Webhooks).To(ContainElement(HaveField("Proved", ContainElement(ContainSubstring("the mark came back from pod")))))
		Expect(run.Webhooks).To(ContainElement(HaveField("Basis", inspect.RouteProved)))
	})

	It("waits for the old pods of a rollout to go", func(ctx context.Context) {
		operator := fixture.Deploy(ctx, anyCluster(ctx), fixture.Options{Readiness: fixture.Ping, Replicas: 2})
		operator.WaitCallable(ctx)
		for range 3 {
			operator.Roll(ctx)
			run := pluginStart(ctx, operator, "wait", pluginTarget(operator))()
			Expect(operator.FirstCall(ctx)).To(Succeed())
			Expect(run).To(HaveField("Exit", 0))
			Expect(run.stderr).To(ContainSubstring(string(diagnosis.RolloutIncomplete)))
		}
	})

	It("holds back a chart's hooks with its Job, without helm --wait", func(ctx context.Context) {
		const image = "webhookready.invalid/plugin:e2e"
		c := hostedCluster(ctx, cluster.Options{})
		Expect(c.LoadImageAs(ctx, image, pluginBinary(), []string{"/kubectl-webhookready"})).To(Succeed())
		operator := fixture.New(ctx, c, fixture.Options{Readiness: fixture.Ping})
		chart := GinkgoT().TempDir()
		Expect(os.CopyFS(chart, os.DirFS(filepath.Join(cluster.Root(), "examples", "chart")))).To(Succeed())
		install := func() error {
			operator.LagStart(ctx, c.ControlPlane, 5*time.Second)
			_, err := c.Helm(ctx, 4, "install", "widget", chart, "--namespace", operator.Namespace,
				"--set", "readiness=ping,image="+fixture.Image, "--set-json", fmt.Sprintf(`waitForWebhooks={"image": %q,
					"target": "deployment/widget-controller-manager",
					"rules": [{"apiGroups": ["example.webhookready.github.io"], "resources": ["widgets"], "verbs": ["list", "create", "patch"]},
						{"apiGroups": [""], "resources": ["services"], "resourceNames": ["widget-webhook-service"], "verbs": ["patch"]}]}`, image))
			return err
		}
		uninstall := func(ctx context.Context) {
			Expect(c.Helm(ctx, 4, "uninstall", "widget", "--namespace", operator.Namespace, "--ignore-not-found")).Error().NotTo(HaveOccurred())
			fixture.WaitGone(ctx, c, operator.CRD)
		}
		DeferCleanup(uninstall)

		Expect(os.CopyFS(filepath.Join(chart, "templates"), os.DirFS(filepath.Join(cluster.Root(), "config", "helm-hook")))).To(Succeed())
		Expect(install()).To(Succeed())
		Expect(c.Kubectl(ctx, "get", "widgets", "sample", "--namespace", operator.Namespace, "--output", "jsonpath={.spec.color}")).To(Equal("blue"))
		Expect(c.Kubectl(ctx, "get", "clusterroles,clusterrolebindings", "--output", "name")).NotTo(ContainSubstring("wait-for-webhooks"))

		By("failing without the Job")
		Expect(c.Kubectl(ctx, "delete", "widgets", "sample", "--namespace", operator.Namespace)).Error().NotTo(HaveOccurred())
		uninstall(ctx)
		Expect(os.Remove(filepath.Join(chart, "templates", "wait-for-webhooks.yaml"))).To(Succeed())
		Expect(install()).To(MatchError(ContainSubstring("webhook")))
	})

	It("checks 200 configurations", Label("bench", "plugin-bench"), func(ctx context.Context) {
		operator := fixture.Deploy(ctx, anyCluster(ctx), fixture.Options{Readiness: fixture.Started, Replicas: 3})
		operator.WaitCallable(ctx)
		mine := client.MatchingLabels{"e2e": operator.Namespace}
		DeferCleanup(func(ctx context.Context) error {
			return operator.Cluster.Client.DeleteAllOf(ctx, &admissionregistrationv1.ValidatingWebhookConfiguration{}, mine)
		})
		for i := range 200 {
			// Each has a selector of its own, so that no dry run can speak for two.
			entry := operator.Validating.Webhooks[0].DeepCopy()
			entry.Name = fmt.Sprintf("v%d.example.com", i)
			entry.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"copy": fmt.Sprint(i)}}
			operator.Apply(ctx, &admissionregistrationv1.ValidatingWebhookConfiguration{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d", operator.Namespace, i), Labels: mine},
				Webhooks:   []admissionregistrationv1.ValidatingWebhook{*entry},
			})
		}
		began := time.Now()
		run := pluginStart(ctx, operator, "check", pluginTarget(operator))()
		AddReportEntry("check of 200 configurations", fmt.Sprintf("%s (target: under 5s), of which the plugin computed for %s", run.Ended.Sub(began), run.CPU))
		Expect(run.Webhooks).To(And(HaveLen(203), HaveEach(And(HaveField("Verdict", inspect.Callable), HaveField("Basis", inspect.Proved)))))
	})
})

var _ = Describe("kubectl webhookready wait, measured", Label("bench", "plugin-bench"), Ordered, func() {
	var delays []time.Duration
	for run := range 20 {
		It(fmt.Sprint("is followed by a first call that passes, run ", run+1), func(ctx context.Context) {
			c := hostedCluster(ctx, cluster.Options{})
			delays = append(delays, pluginRaceLag(ctx, c, fixture.New(ctx, c, fixture.Options{Readiness: fixture.Ping})))
		})
	}
	AfterAll(func() {
		if slices.Sort(delays); len(delays) > 0 {
			AddReportEntry("route open to wait returned", fmt.Sprintf("%d runs, median %s, most %s (target: within 1s)", len(delays), delays[len(delays)/2], delays[len(delays)-1]))
		}
	})
})

// pluginAddStranger puts a ready pod with another name's certificate behind the operator's Service.
func pluginAddStranger(ctx context.Context, operator *fixture.Operator) *corev1.Pod {
	GinkgoHelper()
	pair, secret := operator.CA.IssueFor("stranger.example"), operator.Secret.DeepCopy()
	secret.Name, secret.Data = "stranger", map[string][]byte{corev1.TLSCertKey: pair.CertPEM, corev1.TLSPrivateKeyKey: pair.KeyPEM}
	template := operator.Deployment.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: operator.Namespace, Name: "stranger", Labels: template.Labels}, Spec: template.Spec}
	pod.Spec.Volumes[0].Secret.SecretName, pod.Spec.TerminationGracePeriodSeconds = secret.Name, ptr.To[int64](0)
	operator.Apply(ctx, secret, pod)
	Eventually(ctx, func() (string, error) {
		return operator.Cluster.Kubectl(ctx, "get", "endpointslices", "--namespace", operator.Namespace,
			"--output", "jsonpath={.items[*].endpoints[?(@.conditions.ready==true)].targetRef.name}")
	}).Should(ContainSubstring(pod.Name))
	return pod
}
