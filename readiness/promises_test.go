package readiness_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/webhookready/webhookready/envtest"
)

var _ = Describe("The README", func() {
	It("lists the very RBAC and canary that the specs run with", func() {
		var listed struct {
			Role, ClusterRole []rbacv1.PolicyRule
			Webhooks          []admissionregistrationv1.ValidatingWebhook
		}
		block := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(must(os.ReadFile("../README.md")))
		Expect(yaml.UnmarshalStrict(block[1], &listed)).To(Succeed())
		Expect(must(envtest.ReadManifests("../examples/config/rbac_webhookready.yaml", "../examples/config/webhooks.yaml"))).To(ContainElements(
			And(BeAssignableToTypeOf(&rbacv1.Role{}), HaveField("Rules", listed.Role)),
			And(BeAssignableToTypeOf(&rbacv1.ClusterRole{}), HaveField("Rules", listed.ClusterRole)),
			And(BeAssignableToTypeOf(&admissionregistrationv1.ValidatingWebhookConfiguration{}), HaveField("Webhooks", ContainElement(listed.Webhooks[0]))),
		))
	})
})

var _ = Describe("The library's packages", func() {
	It("link no module that controller-runtime does not", func(ctx context.Context) {
		modules := func(packages ...string) []string {
			list := exec.CommandContext(ctx, "go", append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)...)
			return strings.Fields(string(must(list.Output())))
		}
		allowed := append(modules("sigs.k8s.io/controller-runtime"), "github.com/webhookready/webhookready")
		Expect(modules(".", "../certwatch", "../selfprobe")).To(HaveEach(BeElementOf(allowed)))
	})
})
