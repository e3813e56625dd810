package envtest_test

import (
	"os"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/webhookready/webhookready/envtest"
)

func read(content string) (envtest.Manifests, error) {
	file := filepath.Join(GinkgoT().TempDir(), "objects.yaml")
	Expect(os.WriteFile(file, []byte(content), 0o600)).To(Succeed())
	return envtest.ReadManifests(file)
}

var _ = Describe("ReadManifests", func() {
	DescribeTable("reads files as people save them", func(content string) {
		Expect(read(content)).To(HaveExactElements(
			And(BeAssignableToTypeOf(&corev1.Service{}), HaveField("GetName()", "a")),
			And(BeAssignableToTypeOf(&unstructured.Unstructured{}), HaveField("GetName()", "b")),
		))
	},
		Entry("with a BOM, CRLF, comments and empty documents",
			"\uFEFF---\r\n# Source: x\r\n---\r\napiVersion: v1\r\nkind: Service\r\nmetadata: {name: a}\r\n--- # next\r\napiVersion: x.io/v1\r\nkind: X\r\nmetadata: {name: b}\r\n---\r\n"),
		Entry("as a JSON List", `{"apiVersion":"v1","kind":"List","items":[
	{"apiVersion":"v1","kind":"Service","metadata":{"name":"a"}},
	{"apiVersion":"x.io/v1","kind":"X","metadata":{"name":"b"}}]}`),
	)

	DescribeTable("names the file and the fault", func(content, text string) {
		_, err := read(content)
		Expect(err).To(And(failWith("objects.yaml"), failWith(text)))
		Expect(err).NotTo(failWith("hunter2"))
	},
		Entry("an empty file", "# nothing\n", "no objects"),
		Entry("broken YAML", "apiVersion: v1\nkind: Service\n---\na: [", "document 2"),
		Entry("no kind", "stringData: {password: hunter2}", "apiVersion and kind"),
		Entry("a misspelt field", "{apiVersion: v1, kind: Service, spec: {selecter: {}}}", "spec.selecter"),
		Entry("a kustomization", "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}", "kustomize build"),
	)

	It("reads the manifests directly inside a directory, whatever the case of their extension", func() {
		dir := GinkgoT().TempDir()
		Expect(os.Mkdir(filepath.Join(dir, "nested.yaml"), 0o700)).To(Succeed())
		for _, name := range []string{"a.YAML", "b.yml", "c.txt", "nested.yaml/d.yaml"} {
			Expect(os.WriteFile(filepath.Join(dir, name), []byte("{apiVersion: v1, kind: Service}"), 0o600)).To(Succeed())
		}
		Expect(envtest.ReadManifests(dir)).To(HaveLen(2))
	})

	It("reports a path that does not exist", func() {
		Expect(envtest.ReadManifests("absent")).Error().To(MatchError(os.ErrNotExist))
	})
})

var _ = Describe("Manifests.In", func() {
	It("moves a chart that leaves its namespace to Helm", func() {
		chart := must(envtest.ReadManifests("testdata")).In("default")
		for _, object := range chart {
			object.SetNamespace("")
		}
		copied := chart.In("blue")
		Expect(find[*appsv1.Deployment](copied).Namespace).To(Equal("blue"))
		Expect(find[*admissionregistrationv1.MutatingWebhookConfiguration](copied).Webhooks[0].ClientConfig.Service.Namespace).To(Equal("blue"))
	})

	It("gives each copy its own admission policy", func(ctx SpecContext) {
		original := must(envtest.ReadManifests("testdata", "../config/policy/policy.yaml"))
		for range 2 {
			namespace := "test-" + rand.String(8)
			copied := original.In(namespace)
			DeferCleanup(must(env.Install(ctx, copied)).Uninstall)
			Expect(find[*admissionregistrationv1.ValidatingAdmissionPolicyBinding](copied).Spec).To(And(
				HaveField("PolicyName", find[*admissionregistrationv1.ValidatingAdmissionPolicy](copied).Name),
				HaveField("MatchResources.NamespaceSelector.MatchExpressions", ConsistOf(HaveField("Values", ConsistOf(namespace))))))
		}
	})

	It("moves a binding's parameters, and keeps the name of a policy that it does not define", func() {
		original := append(must(envtest.ReadManifests("testdata")), &admissionregistrationv1.ValidatingAdmissionPolicyBinding{
			Spec: admissionregistrationv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: "shared", ParamRef: &admissionregistrationv1.ParamRef{Namespace: "system"}},
		})
		Expect(find[*admissionregistrationv1.ValidatingAdmissionPolicyBinding](original.In("blue")).Spec).
			To(And(HaveField("PolicyName", "shared"), HaveField("ParamRef.Namespace", "blue")))
	})

	It("leaves the original, and roles that it does not define, alone", func() {
		original := must(envtest.ReadManifests("testdata"))
		find[*rbacv1.ClusterRoleBinding](original).RoleRef.Name = "view"
		copied := original.In("blue")

		Expect(find[*corev1.Service](original).Namespace).To(Equal("system"))
		Expect(find[*admissionregistrationv1.MutatingWebhookConfiguration](original).Webhooks[0].NamespaceSelector).To(BeNil())
		Expect(find[*rbacv1.ClusterRoleBinding](copied)).To(And(
			HaveField("RoleRef.Name", "view"), HaveField("Subjects", ConsistOf(HaveField("Namespace", "blue")))))
	})
})

var _ = Describe("Install", func() {
	var manifests envtest.Manifests

	BeforeEach(func() { manifests = must(envtest.ReadManifests("testdata")).In("test-" + rand.String(8)) })

	It("needs a Deployment", func(ctx SpecContext) {
		Expect(env.Install(ctx, nil)).Error().To(failWith("no Deployment"))
	})

	It("skips cert-manager's kinds, and takes a second install after an Uninstall", func(ctx SpecContext) {
		manifests = append(manifests, must(read("{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self}}"))...)
		Expect(must(env.Install(ctx, manifests)).Uninstall(ctx)).To(Succeed())

		operator := must(env.Install(ctx, manifests))
		DeferCleanup(operator.Uninstall)
		startLabeller(ctx, operator)
		Eventually(callError(ctx, operator)).Should(Succeed())
	})

	It("names an object that it cannot create, and takes back the rest", func(ctx SpecContext) {
		unknown := must(read("{apiVersion: example.com/v1, kind: Gadget, metadata: {name: one}}"))
		Expect(env.Install(ctx, append(manifests, unknown...))).Error().To(failWith("installing Gadget one"))
		Expect(env.Client.Get(ctx, client.ObjectKeyFromObject(find[*appsv1.Deployment](manifests)), &appsv1.Deployment{})).
			To(MatchError(apierrors.IsNotFound, "not found"))
	})

	It("takes pieces that come after the pod", func(ctx SpecContext) {
		late := find[*corev1.Service](manifests)
		operator := must(env.Install(ctx, slices.DeleteFunc(manifests, func(object client.Object) bool { return object == late })))
		DeferCleanup(operator.Uninstall)
		pod := startLabeller(ctx, operator)
		Expect(callError(ctx, operator)()).To(failWith(`service "webhook" not found`))

		Expect(operator.Add(ctx, late)).To(Succeed())
		Eventually(servedBy(ctx, operator)).Should(Equal(pod.Name().Name))
	})
})

var _ = Describe("Start", func() {
	It("never uses an existing cluster", func() {
		Expect(envtest.Start(&stock.Environment{UseExistingCluster: ptr.To(true)})).Error().To(failWith("its own API server"))
	})

	It("says where the binaries should be", func() {
		GinkgoT().Setenv("KUBEBUILDER_ASSETS", GinkgoT().TempDir())
		Expect(envtest.Start(nil)).Error().To(failWith("KUBEBUILDER_ASSETS"))
	})
})
