//go:build e2e

package e2e_test

import (
	"context"
	"encoding/base64"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/internal/manifest"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

const (
	adoptionModule      = "github.com/webhookready/webhookready"
	adoptionKubebuilder = "sigs.k8s.io/kubebuilder/v4@v4.16.0"
)

// adopter is a new user, in a directory outside the checkout, with a clone of its last commit.
type adopter struct {
	dir, bin, clone string
	env             []string
}

func newAdopter(ctx context.Context) *adopter {
	GinkgoHelper()
	home := GinkgoT().TempDir()
	a := &adopter{dir: filepath.Join(home, "ship"), bin: filepath.Join(home, "bin"), clone: filepath.Join(home, "clone")}
	Expect(os.Mkdir(a.dir, 0o700)).To(Succeed())
	a.env = append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+a.bin, "GIT_CONFIG_GLOBAL="+filepath.Join(home, "gitconfig"))
	a.run(ctx, "git", "clone", "--quiet", cluster.Root(), a.clone)
	a.run(ctx, "git", "-C", a.clone, "checkout", "--quiet", "-B", "main")

	By("pointing git and Go at the clone, as the manual says")
	a.run(ctx, "git", "config", "--global", "url.file://"+a.clone+".insteadOf", "https://"+adoptionModule)
	a.env = append(a.env, adoptionQuote("GOPRIVATE=github.com/webhookready"))
	return a
}

func (a *adopter) run(ctx context.Context, program string, args ...string) string {
	GinkgoHelper()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = a.dir, a.env
	out, err := cluster.Output(cmd)
	Expect(err).NotTo(HaveOccurred(), out)
	return out
}

func (a *adopter) edit(file string, change func(string) string) {
	GinkgoHelper()
	path := filepath.Join(a.dir, file)
	text, err := os.ReadFile(path)
	Expect(err).NotTo(HaveOccurred())
	changed := change(string(text))
	Expect(changed).NotTo(Equal(string(text)), "the edit of %s does not apply", file)
	Expect(os.WriteFile(path, []byte(changed), 0o600)).To(Succeed())
}

func (a *adopter) replace(file, old, with string) {
	GinkgoHelper()
	a.edit(file, func(text string) string { return strings.Replace(text, old, with, 1) })
}

// adoptionQuote returns text, which the manual must hold, so that the two cannot drift.
func adoptionQuote(text string) string {
	GinkgoHelper()
	Expect(os.ReadFile(filepath.Join(cluster.Root(), "docs", "adopting.md"))).To(ContainSubstring(text))
	return text
}

// readmeQuote is for the steps that the README alone must get right.
func readmeQuote(text string) string {
	GinkgoHelper()
	Expect(os.ReadFile(filepath.Join(cluster.Root(), "README.md"))).To(ContainSubstring(text))
	return adoptionQuote(text)
}

func (a *adopter) scaffold(ctx context.Context, webhooks ...string) {
	GinkgoHelper()
	By("scaffolding a project with kubebuilder")
	a.run(ctx, "go", "install", adoptionKubebuilder)
	kubebuilder, kind := filepath.Join(a.bin, "kubebuilder"), []string{"--group", "ship", "--version", "v1", "--kind", "Frigate", "--make=false"}
	a.run(ctx, kubebuilder, "init", "--domain", "example.com", "--repo", "example.com/ship")
	a.run(ctx, kubebuilder, append([]string{"create", "api", "--resource", "--controller"}, kind...)...)
	a.run(ctx, kubebuilder, append(append([]string{"create", "webhook"}, kind...), webhooks...)...)
	a.run(ctx, "make", "manifests", "generate")
}

func (a *adopter) addComponents(ctx context.Context, components ...string) []*unstructured.Unstructured {
	GinkgoHelper()
	a.edit("config/default/kustomization.yaml", func(text string) string {
		text += "components:\n"
		for _, component := range components {
			text += adoptionQuote("- https://" + adoptionModule + "//" + component + "?ref=main\n")
		}
		return text
	})
	return a.render(ctx)
}

func (a *adopter) render(ctx context.Context) []*unstructured.Unstructured {
	GinkgoHelper()
	tools, err := cluster.ToolDir(ctx, "kustomize")
	Expect(err).NotTo(HaveOccurred())
	objects, err := manifest.Read(strings.NewReader(a.run(ctx, filepath.Join(tools, "kustomize"), "build", "config/default")))
	Expect(err).NotTo(HaveOccurred())
	return objects
}

// adoptionIssue does what cert-manager would with the rendered Certificates and annotations.
func adoptionIssue(rendered []*unstructured.Unstructured) (objects []client.Object) {
	GinkgoHelper()
	ca, issued := testcert.NewCA(testcert.Spec{}), map[string]bool{}
	for _, object := range rendered {
		if object.GetKind() == "Certificate" {
			names, _, _ := unstructured.NestedStringSlice(object.Object, "spec", "dnsNames")
			secret, _, _ := unstructured.NestedString(object.Object, "spec", "secretName")
			pair := ca.IssueFor(names...)
			issued[client.ObjectKeyFromObject(object).String()] = true
			objects = append(objects, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: secret},
				Data:       map[string][]byte{corev1.TLSCertKey: pair.CertPEM, corev1.TLSPrivateKeyKey: pair.KeyPEM},
			})
		}
	}
	for _, object := range rendered {
		if entries, has := object.Object["webhooks"].([]any); has {
			Expect(issued).To(HaveKey(object.GetAnnotations()["cert-manager.io/inject-ca-from"]), "nothing would inject a CA into %s", object.GetName())
			for _, entry := range entries {
				Expect(unstructured.SetNestedField(entry.(map[string]any), base64.StdEncoding.EncodeToString(ca.CertPEM), "clientConfig", "caBundle")).To(Succeed())
			}
		}
		if object.GetKind() == "Namespace" {
			objects = append([]client.Object{object}, objects...)
		} else if object.GroupVersionKind().Group != "cert-manager.io" {
			objects = append(objects, object)
		}
	}
	return objects
}

var _ = Describe("A new user who follows the manual", Label("adoption"), func() {
	It("adopts the library in a kubebuilder project, whose first call passes under lag", func(ctx context.Context) {
		const image = "webhookready.invalid/ship:e2e"
		a := newAdopter(ctx)
		a.scaffold(ctx, "--defaulting", "--programmatic-validation")

		By("taking the three steps")
		a.run(ctx, "go", strings.Fields(readmeQuote("go get " + adoptionModule))[1:]...)
		const webhookImport = `"sigs.k8s.io/controller-runtime/pkg/webhook"`
		a.replace("cmd/main.go", webhookImport, webhookImport+"\n\n\t"+readmeQuote(`"`+adoptionModule+`/readiness"`))
		for old, with := range map[string]string{
			`webhook.NewServer(webhookServerOptions)`: `readiness.NewServer(webhookServerOptions, readiness.Options{})`,
			`AddReadyzCheck("readyz", healthz.Ping)`:  `AddReadyzCheck("readyz", webhookServer.Check)`,
			`mgr.Start(ctrl.SetupSignalHandler())`:    `mgr.Start(webhookServer.DrainContext(ctrl.SetupSignalHandler()))`,
		} {
			a.replace("cmd/main.go", readmeQuote(old), readmeQuote(with))
		}
		a.run(ctx, "go", "mod", readmeQuote("tidy"))
		a.replace("config/manager/manager.yaml", "controller:latest", image)
		objects := adoptionIssue(a.addComponents(ctx, "config", "config/policy"))
		a.run(ctx, "go", "build", "-o", "bin/manager", "cmd/main.go")

		By("running the scaffolded envtest suites")
		assets, err := cluster.ToolDir(ctx, "envtest")
		Expect(err).NotTo(HaveOccurred())
		a.env = append(a.env, "KUBEBUILDER_ASSETS="+assets, "KUBEBUILDER_CONTROLPLANE_START_TIMEOUT=2m")
		Expect(a.run(ctx, "go", "test", "./internal/...")).To(MatchRegexp(`ok\s+example.com/ship/internal/webhook/v1`))

		By("deploying while the API server's kube-proxy is frozen")
		c := hostedCluster(ctx, cluster.Options{})
		Expect(c.LoadImage(ctx, image, filepath.Join(a.dir, "bin", "manager"))).To(Succeed())
		thaw := fixture.Freeze(c.ControlPlane)
		for _, object := range objects {
			Expect(c.Client.Create(ctx, object)).To(Succeed())
			DeferCleanup(func(ctx context.Context) error { return client.IgnoreNotFound(c.Client.Delete(ctx, object)) })
		}
		kubectl := func(args ...string) (string, error) {
			return c.Kubectl(ctx, append(args, "--namespace", "ship-system")...)
		}
		Eventually(ctx, func() (string, error) { return kubectl("describe", "pods") }).WithPolling(time.Second).Should(ContainSubstring("APIServerCannotCall"))
		Expect(kubectl("get", "pods", "--output", "jsonpath={.items[*].status.containerStatuses[*].ready}")).To(Equal("false"))
		thaw()
		Expect(kubectl("rollout", "status", "deployment/ship-controller-manager", "--timeout", fixture.Patience.String())).Error().NotTo(HaveOccurred())
		frigate := filepath.Join(a.dir, "frigate.yaml")
		Expect(os.WriteFile(frigate, []byte("{apiVersion: ship.example.com/v1, kind: Frigate, metadata: {name: first}, spec: {}}"), 0o600)).To(Succeed())
		Expect(kubectl("apply", "--server-side", "--filename", frigate)).Error().NotTo(HaveOccurred())

		Eventually(ctx, func() (string, error) { return kubectl("describe", "pods") }).Should(ContainSubstring("WebhooksReady"))
		Expect(kubectl("describe", "pods")).NotTo(MatchRegexp("PermissionDenied|ServicePatchRefused"))
		Eventually(ctx, func() (string, error) { return kubectl("get", "services", "--output", "yaml") }).ShouldNot(ContainSubstring("publishNotReadyAddresses"))
		Expect(cluster.Output(c.Command(ctx, pluginBinary(), "check", "-n", "ship-system", "deployment/ship-controller-manager"))).
			To(ContainSubstring("webhooks: 3 callable"))
	})

	It("gets a canary with a CA in a project that only defaults", func(ctx context.Context) {
		a := newAdopter(ctx)
		a.scaffold(ctx, "--defaulting")
		a.edit("config/default/kustomization.yaml", func(text string) string {
			block := regexp.MustCompile(`# - source: # Uncomment the following block if you have a ValidatingWebhook.*\n(#.*\n)+`)
			return block.ReplaceAllStringFunc(text, func(lines string) string { return regexp.MustCompile(`(?m)^#`).ReplaceAllString(lines, "") })
		})
		Expect(adoptionIssue(a.addComponents(ctx, "config/canary", "config"))).To(ContainElement(And(
			BeAssignableToTypeOf(&unstructured.Unstructured{}),
			HaveField("Object", HaveKeyWithValue("webhooks", ConsistOf(And(
				HaveKeyWithValue("name", "canary.webhookready.github.io"),
				HaveKeyWithValue("clientConfig", HaveKeyWithValue("service", HaveKeyWithValue("name", "ship-webhook-service"))),
			)))),
		)))
	})

	DescribeTable("installs the plugin and runs it through kubectl",
		func(ctx context.Context, install func(context.Context, *adopter), version string) {
			a := newAdopter(ctx)
			install(ctx, a)
			operator := fixture.Deploy(ctx, anyCluster(ctx), fixture.Options{Readiness: fixture.Ping})
			kubectl := func(args ...string) (string, error) {
				return cluster.Output(operator.Cluster.Command(ctx, "sh", append([]string{"-c", `PATH=$0:$PATH exec kubectl "$@"`, a.bin}, args...)...))
			}
			Expect(kubectl("webhookready", "version")).To(MatchRegexp(version))
			Expect(kubectl("webhookready", "wait", "-n", operator.Namespace, pluginTarget(operator))).To(ContainSubstring("webhooks: 3 callable"))
			Expect(kubectl("__complete", "webhookready", "check", "-n", operator.Namespace, "deployment/")).To(ContainSubstring(pluginTarget(operator)))
		},
		Entry("from an archive", func(ctx context.Context, a *adopter) {
			// Without -trimpath the build can use the cache.
			a.run(ctx, "make", "-C", a.clone, "archives", "VERSION=v1.2.3", "RELEASE_FLAGS=", "PLATFORMS=linux/"+runtime.GOARCH, "DIST="+a.dir)
			a.run(ctx, "sha256sum", "--check", "SHA256SUMS")
			Expect(os.Mkdir(a.bin, 0o700)).To(Succeed())
			a.run(ctx, "tar", "-xzf", "kubectl-webhookready_v1.2.3_linux_"+runtime.GOARCH+".tar.gz", "-C", a.bin)
		}, `v1\.2\.3`),
		Entry("from a git URL", func(ctx context.Context, a *adopter) {
			a.run(ctx, "go", "install", adoptionModule+"/cmd/kubectl-webhookready@main")
			Expect(os.Symlink("kubectl-webhookready", filepath.Join(a.bin, "kubectl_complete-webhookready"))).To(Succeed())
		}, `v\d+\.\d+\.\d+`),
	)
})
