package config_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/envtest"
)

func TestConfig(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(30 * time.Second)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	RunSpecs(t, "config")
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func output(program string, args ...string) []byte {
	GinkgoHelper()
	var complaints bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	Expect(err).NotTo(HaveOccurred(), complaints.String())
	return out
}

// build renders a project that has the example's prefix and namespace, so that the two can be compared.
func build(resources, components string) envtest.Manifests {
	GinkgoHelper()
	dir := GinkgoT().TempDir()
	Expect(os.CopyFS(dir, os.DirFS("testdata/scaffold"))).To(Succeed())
	Expect(os.CopyFS(filepath.Join(dir, "config"), os.DirFS("."))).To(Succeed())
	kustomization := fmt.Appendf(nil, "namespace: widget-system\nnamePrefix: widget-\nresources: [%s]\ncomponents: [%s]\n", resources, components)
	Expect(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), kustomization, 0o600)).To(Succeed())
	kustomize := filepath.Join(strings.TrimSpace(string(output("../hack/tool.sh", "kustomize"))), "kustomize")
	rendered := filepath.Join(dir, "rendered.yaml")
	output(kustomize, "build", dir, "--output", rendered)
	return must(envtest.ReadManifests(rendered))
}

func all[T client.Object](manifests envtest.Manifests) (found []T) {
	for _, object := range manifests {
		if typed, is := object.(T); is {
			found = append(found, typed)
		}
	}
	return found
}

func entries(manifests envtest.Manifests) (found []admissionregistrationv1.ValidatingWebhook) {
	for _, config := range all[*admissionregistrationv1.ValidatingWebhookConfiguration](manifests) {
		found = append(found, config.Webhooks...)
	}
	return found
}

var _ = Describe("The kustomize component", func() {
	exampleCanary := func() admissionregistrationv1.ValidatingWebhook {
		return entries(must(envtest.ReadManifests("../examples/config/webhooks.yaml")))[1]
	}

	It("gives the example's RBAC under a prefix and a namespace, resourceNames included", func() {
		rendered := build("manager.yaml, validating.yaml", "config")
		Expect(rendered).To(ContainElements(must(envtest.ReadManifests("../examples/config/rbac_webhookready.yaml"))))
		Expect(all[*rbacv1.Role](rendered)[0].Rules).To(ContainElement(HaveField("ResourceNames", ConsistOf("widget-webhook-service"))))
	})

	It("adds the example's canary after the project's own entry", func() {
		Expect(entries(build("manager.yaml, validating.yaml", "config"))).To(HaveExactElements(
			HaveField("Name", "vfrigate-v1.kb.io"), Equal(exampleCanary())))
	})

	It("probes every second from the start, and keeps the probe's path", func() {
		probe := all[*appsv1.Deployment](build("manager.yaml", "config"))[0].Spec.Template.Spec.Containers[0].ReadinessProbe
		Expect(probe).To(And(HaveField("InitialDelaySeconds", BeZero()), HaveField("PeriodSeconds", BeEquivalentTo(1)), HaveField("HTTPGet.Path", "/readyz")))
	})

	It("gives a project without a validating webhook the canary only on request", func() {
		Expect(entries(build("manager.yaml", "config"))).To(BeEmpty())
		Expect(entries(build("manager.yaml", "config/canary, config"))).To(HaveExactElements(Equal(exampleCanary())))
	})
})

var _ = Describe("The Helm hook", func() {
	It("may send the canary's dry run, given the values in its own example", func() {
		template := must(os.ReadFile("helm-hook/wait-for-webhooks.yaml"))
		header, _, _ := strings.Cut(string(template), "*/")
		chart := GinkgoT().TempDir()
		Expect(os.CopyFS(filepath.Join(chart, "templates"), os.DirFS("helm-hook"))).To(Succeed())
		_, values, _ := strings.Cut(header, "waitForWebhooks:")
		Expect(os.WriteFile(filepath.Join(chart, "values.yaml"), []byte("waitForWebhooks:"+values), 0o600)).To(Succeed())
		Expect(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: hook, version: 0.1.0}"), 0o600)).To(Succeed())
		helm := filepath.Join(strings.TrimSpace(string(output("../hack/tool.sh", "helm4"))), "helm")
		rendered := filepath.Join(chart, "rendered.yaml")
		Expect(os.WriteFile(rendered, output(helm, "template", "widget", chart), 0o600)).To(Succeed())
		Expect(all[*rbacv1.Role](must(envtest.ReadManifests(rendered)))[0].Rules).To(ContainElement(And(
			HaveField("Resources", ConsistOf("services")), HaveField("Verbs", ConsistOf("patch")), HaveField("ResourceNames", HaveLen(1)))))
	})
})

var _ = Describe("The policy component", func() {
	It("lets the operator change one field of its Service, and binds nobody else", func(ctx context.Context) {
		env := must(envtest.Start(nil))
		DeferCleanup(env.Stop)
		must(env.Install(ctx, build("manager.yaml", "config, config/policy")))
		asOperator := rest.CopyConfig(env.Config)
		asOperator.Impersonate.UserName = "system:serviceaccount:widget-system:widget-controller-manager"
		operator := must(client.New(asOperator, client.Options{}))
		patch := func(as client.Client, body string, options ...client.PatchOption) error {
			service := &corev1.Service{}
			service.Namespace, service.Name = "widget-system", "widget-webhook-service"
			return as.Patch(ctx, service, client.RawPatch(types.MergePatchType, []byte(body)), options...)
		}
		refusal := MatchError(ContainSubstring("may change only spec.publishNotReadyAddresses"))

		Eventually(func() error {
			return patch(operator, fmt.Sprintf(`{"metadata":{"labels":{"try":"%d"}}}`, time.Now().UnixNano()))
		}).Should(refusal)
		Expect(patch(operator, `{"spec":{"selector":{"control-plane":"other"}}}`)).To(refusal)
		Expect(patch(operator, `{"spec":{"selector":null}}`)).To(refusal)
		Expect(patch(operator, `{"spec":{"publishNotReadyAddresses":true}}`)).To(Succeed())
		Expect(patch(operator, `{"spec":{"publishNotReadyAddresses":null}}`)).To(Succeed())
		Expect(patch(operator, `{"metadata":{"labels":{"webhookready.github.io/canary":"nonce"}}}`, client.DryRunAll)).To(Succeed())
		Expect(patch(env.Client, `{"metadata":{"labels":{"by":"admin"}}}`)).To(Succeed())
	})
})
