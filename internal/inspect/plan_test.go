package inspect

import (
	"encoding/json"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/webhookready/webhookready/internal/webhooks"
)

var _ = DescribeTable("The plan for an entry",
	func(change func(*entry), expected ...string) {
		o, e := healthy(), testEntry(webhooks.Validating, "v")
		o.namespaces["tenant"] = labels.Set{"inject": "on"}
		change(&e)
		var planned []string
		for _, probe := range o.plan(e, "system") {
			planned = append(planned, fmt.Sprintf("%s %s %s[%s]", probe.operation, probe.resource.Resource, probe.namespace, probe.labels))
		}
		Expect(planned).To(HaveExactElements(expected))
	},
	Entry("prefers a real custom resource", func(*entry) {}, "UPDATE widgets []", "CREATE widgets system[]"),
	Entry("takes the plainest kinds for a wildcard", func(e *entry) { e.Rules = rule("*", "*", "*", "*") },
		"CREATE configmaps system[]", "UPDATE configmaps []", "CREATE pods system[]", "UPDATE pods []"),
	Entry("satisfies both selectors", func(e *entry) {
		e.Rules = rule("", "v1", "pods", create)
		e.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"inject": "on"}}
		e.ObjectSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "a", Operator: metav1.LabelSelectorOpIn, Values: []string{"x"}}, {Key: "b", Operator: metav1.LabelSelectorOpDoesNotExist},
		}}
	}, "CREATE pods tenant[a=x]"),
	Entry("follows matchPolicy Equivalent", func(e *entry) { e.Rules = rule("example.com", "v2", "widgets", create) }, "CREATE widgets system[]"),
	Entry("follows matchPolicy Exact", func(e *entry) { e.Rules, e.exact = rule("example.com", "v2", "widgets", create), true }),
	Entry("never reads a Secret", func(e *entry) { e.Rules = rule("", "v1", "secrets", update) }),
	Entry("never deletes", func(e *entry) { e.Rules = rule("*", "*", "*", "DELETE", "CONNECT") }),
	Entry("never writes to an aggregated API", func(e *entry) { e.Rules = rule("metrics.example.com", "*", "*", "*") }),
	Entry("sends nothing that Ignore would make useless", func(e *entry) { e.FailOpen = true }),
)

var _ = Describe("The sample of a schema", func() {
	sample := func(spec string) string {
		var root valueSchema
		Expect(json.Unmarshal([]byte(`{"properties": {"spec": `+spec+`}}`), &root)).To(Succeed())
		return sampleOf(&root)
	}

	It("has the required fields, within their bounds", func() {
		Expect(sample(`{"type": "object", "required": ["mode", "size", "name", "at", "list", "port", "free"], "properties": {
			"mode": {"type": "string", "enum": ["Fast", "Slow"]}, "size": {"type": "integer", "minimum": 2, "exclusiveMinimum": true},
			"name": {"type": "string", "minLength": 3}, "at": {"type": "string", "format": "date"}, "port": {"x-kubernetes-int-or-string": true},
			"list": {"type": "array", "minItems": 1, "items": {"type": "boolean"}}, "optional": {"type": "string"}}}`)).
			To(MatchJSON(`{"spec": {"mode": "Fast", "size": 3, "name": "aaa", "at": "2000-01-01", "list": [false], "port": 1, "free": {}}}`))
	})

	It("stays small whatever the schema demands", func() {
		const list = `{"type": "array", "minItems": 1000000000, "items": `
		Expect(len(sample(list + list + `{"type": "string", "minLength": 1000000000}}}`))).To(BeNumerically("<", 2<<20))
	})
})
