package manifest_test

import (
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"

	"github.com/webhookready/webhookready/internal/manifest"
)

func TestManifest(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "manifest")
}

const (
	yamlA = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  word: é\n"
	yamlB = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n"
	jsonA = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"word": "é"}}`
	jsonB = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`
	both  = yamlA + "---\n" + yamlB
)

func utf16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

var _ = Describe("Read", func() {
	DescribeTable("gives the same objects for",
		func(text string) {
			objects, err := manifest.Read(strings.NewReader(text))
			Expect(err).NotTo(HaveOccurred())
			Expect(objects).To(HaveLen(2))
			Expect(objects[0].MarshalJSON()).To(MatchJSON(jsonA))
			Expect(objects[1].MarshalJSON()).To(MatchJSON(jsonB))
		},
		Entry("two YAML documents", both),
		Entry("CRLF", strings.ReplaceAll(both, "\n", "\r\n")),
		Entry("CR alone", strings.ReplaceAll(both, "\n", "\r")),
		Entry("a BOM", "\ufeff"+both),
		Entry("a BOM before JSON", "\ufeff"+jsonA+jsonB),
		Entry("UTF-16, as PowerShell redirects", utf16(strings.ReplaceAll(both, "\n", "\r\n"))),
		Entry("empty documents and comments, as helm template prints", "---\n# Source: a\n---\n"+yamlA+"--- # next\n"+yamlB+"---\n"),
		Entry("no final line break", strings.TrimSpace(both)),
		Entry("JSON lines", jsonA+"\n"+jsonB+"\n"),
		Entry("a JSON array", "["+jsonA+","+jsonB+"]"),
		Entry("JSON between YAML separators", jsonA+"\n---\n"+jsonB),
		Entry("a List", `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [`+jsonA+","+jsonB+"]}"),
		Entry("what kubectl get saved", yamlA+"---\n"+yamlB+"  resourceVersion: '7'\n  uid: x\n  creationTimestamp: '2020-01-01T00:00:00Z'\n"),
	)

	It("keeps an object that has a field named items, and large integers", func() {
		const text = `{"apiVersion":"shop/v1","items":[9007199254740993],"kind":"Cart","metadata":{"name":"a"}}`
		objects, err := manifest.Read(strings.NewReader(text))
		Expect(err).NotTo(HaveOccurred())
		Expect(objects[0].MarshalJSON()).To(ContainSubstring(text))
	})

	DescribeTable("names the cause for",
		func(text, cause string) {
			Expect(manifest.Read(strings.NewReader(text))).Error().To(MatchError(ContainSubstring(cause)))
		},
		Entry("nothing", "# only a comment\n", "no objects"),
		Entry("prose", "hello", "document 1: it is not an object"),
		Entry("broken YAML", yamlA+"---\nkind: [\n", "document 2"),
		Entry("no kind", "apiVersion: v1\nmetadata: {name: a}", "kind is missing"),
		Entry("no name", "apiVersion: v1\nkind: Pod", "neither metadata.name"),
		Entry("a label that YAML reads as a boolean", yamlB+"  labels: {enabled: yes}\n", "quote"),
		Entry("a name that would change the request's path", strings.Replace(yamlB, "name: b", "name: ../secrets", 1), "may not contain"),
		Entry("too many objects", strings.Repeat(jsonB, manifest.MaxObjects+1), "more than 500"),
		Entry("too many bytes", strings.Repeat("#", manifest.MaxSize+1), "larger than 16 MiB"),
		Entry("too many bytes after a BOM", "\ufeff"+yamlB+strings.Repeat("#", manifest.MaxSize), "larger than 16 MiB"),
		Entry("too many bytes of UTF-16", utf16(yamlB)+strings.Repeat("#\x00", manifest.MaxSize/2), "larger than 16 MiB"),
	)
})

func FuzzRead(f *testing.F) {
	for _, seed := range []string{both, jsonA + jsonB, "[" + jsonA + "]", utf16(both)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, _ := manifest.Read(strings.NewReader(text))
		for _, object := range objects {
			if object.GetKind() == "" || object.GetName()+object.GetGenerateName() == "" {
				t.Errorf("accepted %v", object)
			}
		}
	})
}
