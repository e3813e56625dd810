package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"go.uber.org/goleak"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/inspect"
)

var env *envtest.Environment

func TestPlugin(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	RunSpecs(t, "kubectl-webhookready")
}

var _ = BeforeSuite(func() {
	logf.SetLogger(logr.Discard())
	GinkgoT().Setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "2m")
	before := goleak.IgnoreCurrent()
	env = must(envtest.Start(nil))
	DeferCleanup(func() {
		Expect(env.Stop()).To(Succeed())
		Eventually(func() error {
			return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"))
		}).Should(Succeed())
	})

	kubeconfig := filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: env.Config.Host, CertificateAuthorityData: env.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: env.Config.CertData, ClientKeyData: env.Config.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, kubeconfig)).To(Succeed())
	GinkgoT().Setenv("KUBECONFIG", kubeconfig)
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// process is a run of the plugin inside this one.
type process struct {
	out, err *gbytes.Buffer
	exit     chan exitCode
}

func start(ctx context.Context, stdin string, argv ...string) *process {
	p := &process{out: gbytes.NewBuffer(), err: gbytes.NewBuffer(), exit: make(chan exitCode, 1)}
	go func() { p.exit <- run(ctx, argv, streams{strings.NewReader(stdin), p.out, p.err}) }()
	return p
}

type result struct {
	Exit     exitCode
	Out, Err string
}

func (r result) Report() (report inspect.Result) {
	GinkgoHelper()
	Expect(json.Unmarshal([]byte(r.Out), &report)).To(Succeed(), r.Err)
	return report
}

func (p *process) result() result {
	return result{Exit: <-p.exit, Out: string(p.out.Contents()), Err: string(p.err.Contents())}
}

func plugin(ctx context.Context, args ...string) result {
	return start(ctx, "", append([]string{"kubectl-webhookready"}, args...)...).result()
}

func exitWith(code exitCode, phrases ...string) OmegaMatcher {
	matchers := []OmegaMatcher{HaveField("Exit", code)}
	for _, phrase := range phrases {
		matchers = append(matchers, WithTransform(func(r result) string { return r.Out + r.Err }, ContainSubstring(phrase)))
	}
	return And(matchers...)
}

// guard is a stock operator that denies objects named forbidden.
type guard struct {
	*envtest.Operator
	// real counts the reviews that were not dry runs.
	real, reviews atomic.Int32
}

func newManifests(edit func(*admissionregistrationv1.ValidatingWebhook)) envtest.Manifests {
	manifests := must(envtest.ReadManifests("testdata/guard.yaml")).In("test-" + rand.String(8))
	for _, object := range manifests {
		if config, is := object.(*admissionregistrationv1.ValidatingWebhookConfiguration); is && edit != nil {
			edit(&config.Webhooks[0])
		}
	}
	return manifests
}

func install(ctx context.Context, manifests envtest.Manifests) *guard {
	GinkgoHelper()
	g := &guard{Operator: must(env.Install(ctx, manifests))}
	DeferCleanup(g.Uninstall)
	return g
}

func (g *guard) startPod(ctx context.Context, paths ...string) *envtest.Pod {
	GinkgoHelper()
	pod := must(g.StartPod(ctx, func(ctx context.Context, container envtest.Container) error {
		container.Manager.WebhookServer = webhook.NewServer(container.Webhook)
		mgr, err := manager.New(container.Config, container.Manager)
		if err != nil {
			return err
		}
		for _, path := range paths {
			mgr.GetWebhookServer().Register(path, &admission.Webhook{Handler: admission.HandlerFunc(g.review)})
		}
		if err := mgr.AddReadyzCheck("webhook", container.Manager.WebhookServer.StartedChecker()); err != nil {
			return err
		}
		return mgr.Start(ctx)
	}, envtest.PodOptions{}))
	Expect(pod.WaitReady(ctx)).To(Succeed())
	return pod
}

func (g *guard) review(_ context.Context, request admission.Request) admission.Response {
	if g.reviews.Add(1); !*request.DryRun {
		g.real.Add(1)
	}
	return admission.ValidationResponse(request.Name != "forbidden", "")
}

// finishRollout does the Deployment controller's part.
func (g *guard) finishRollout(ctx context.Context) {
	GinkgoHelper()
	deployment := &appsv1.Deployment{}
	Expect(env.Client.Get(ctx, client.ObjectKey{Namespace: g.Namespace, Name: "guard"}, deployment)).To(Succeed())
	deployment.Status = appsv1.DeploymentStatus{ObservedGeneration: deployment.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1}
	Expect(env.Client.Status().Update(ctx, deployment)).To(Succeed())
}

func running(ctx context.Context, edit func(*admissionregistrationv1.ValidatingWebhook)) *guard {
	GinkgoHelper()
	g := install(ctx, newManifests(edit))
	g.startPod(ctx, "/guard")
	g.finishRollout(ctx)
	return g
}

func (g *guard) plugin(ctx context.Context, command string, args ...string) result {
	return plugin(ctx, append([]string{command, "deployment/guard", "-n", g.Namespace}, args...)...)
}

func grant(ctx context.Context, user string, rules ...rbacv1.PolicyRule) {
	GinkgoHelper()
	meta := metav1.ObjectMeta{Name: user + "-" + rand.String(8)}
	Expect(env.Client.Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})).To(Succeed())
	Expect(env.Client.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	})).To(Succeed())
}

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func fileOf(text string) string {
	GinkgoHelper()
	path := filepath.Join(GinkgoT().TempDir(), "manifest.yaml")
	Expect(os.WriteFile(path, []byte(text), 0o600)).To(Succeed())
	return path
}
