package webhooks_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/webhookready/webhookready/internal/webhooks"
)

func parse[T any](text string) *T {
	GinkgoHelper()
	object := new(T)
	Expect(yaml.UnmarshalStrict([]byte(text), object)).To(Succeed())
	return object
}

func entry(fields string) webhooks.Entry {
	GinkgoHelper()
	return webhooks.FromValidating(parse[admissionregistrationv1.ValidatingWebhookConfiguration](`webhooks: [{` + fields + `}]`))[0]
}

var _ = Describe("An entry", func() {
	It("has the port and path that the API server calls", func() {
		Expect(entry(`clientConfig: {service: {namespace: ns, name: hook, path: //a/b/}}`)).
			To(And(HaveField("Port", int32(443)), HaveField("Path", "/a/b"), HaveField("FailOpen", false)))
	})

	const pods = `rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]`
	DescribeTable("matches the creation of a pod",
		func(fields string, namespaceLabels labels.Set, want webhooks.Match) {
			Expect(entry(fields).Matches(webhooks.Request{
				Resource: corev1.ResourcePods, Operation: admissionregistrationv1.Create,
				Namespace: webhooks.Namespace{Name: "ns", Labels: namespaceLabels}, Labels: []labels.Set{{"app": "hook"}},
			})).To(Equal(want))
		},
		Entry("by name", pods, nil, webhooks.Always),
		Entry("by wildcards", `rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]`, nil, webhooks.Always),
		Entry("not by a subresource", `rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/exec]}]`, nil, webhooks.Never),
		Entry("not with another object's labels", pods+`, objectSelector: {matchLabels: {app: other}}`, nil, webhooks.Never),
		Entry("not with the namespace excluded by name", pods+
			`, namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [ns]}]}`, nil, webhooks.Never),
		Entry("by the namespace's labels", pods+`, namespaceSelector: {matchLabels: {a: b}}`, labels.Set{"a": "b"}, webhooks.Always),
		Entry("maybe, if those cannot be read", pods+`, namespaceSelector: {matchLabels: {a: b}}`, nil, webhooks.Maybe),
		Entry("maybe, under conditions", pods+`, matchConditions: [{name: a, expression: "true"}]`, nil, webhooks.Maybe),
	)
})

var _ = DescribeTable("ParseServerName",
	func(name string, want types.NamespacedName) {
		service, ok := webhooks.ParseServerName(name)
		Expect(service).To(Equal(want))
		Expect(ok).To(Equal(want.Name != ""))
	},
	Entry(nil, "hook.ns.svc", types.NamespacedName{Namespace: "ns", Name: "hook"}),
	Entry(nil, "Hook.ns.svc.cluster.local", types.NamespacedName{Namespace: "ns", Name: "hook"}),
	Entry(nil, "hook.ns", types.NamespacedName{}),
	Entry(nil, "*.ns.svc", types.NamespacedName{}),
)

var _ = Describe("FromSlice", func() {
	It("reads absent conditions as the API defines them, and skips UDP", func() {
		Expect(webhooks.FromSlice(parse[discoveryv1.EndpointSlice](`
addressType: IPv6
ports: [{name: https, port: 9443}, {name: dns, port: 53, protocol: UDP}]
endpoints: [{addresses: ["2001:db8::1"], conditions: {}}, {addresses: [], conditions: {}}]`))).To(ConsistOf(And(
			HaveField("Address()", "[2001:db8::1]:9443"), HaveField("Ready", true), HaveField("Serving", true), HaveField("Terminating", false))))
	})
})
