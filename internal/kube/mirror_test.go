package kube_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

// These are the replies that a real API server cannot be made to give on demand.
var _ = Describe("A mirror", func() {
	var (
		mirror  *kube.Mirror[string]
		queries chan string
		replies chan string
	)
	// exchange answers the next request, which must have that query.
	exchange := func(query, reply string) {
		GinkgoHelper()
		Eventually(queries, "30s").Should(Receive(ContainSubstring(query)))
		replies <- reply
	}
	object := func(name, version string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q}}`, name, version)
	}

	BeforeEach(func() {
		queries, replies = make(chan string, 1), make(chan string)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			queries <- r.URL.RawQuery
			select {
			case reply := <-replies:
				fmt.Fprint(w, reply)
			case <-r.Context().Done():
			}
		}))
		client, err := kube.NewClient(&rest.Config{Host: server.URL})
		Expect(err).NotTo(HaveOccurred())
		mirror = kube.NewMirror(client, kube.Query{Resource: kube.Services, Namespace: "ns"},
			func(service *corev1.Service) (string, bool) { return service.Name, true }, nil)
		ctx, cancel := context.WithCancel(context.Background())
		done := make(chan struct{})
		go func() {
			defer close(done)
			mirror.Run(ctx)
		}()
		DeferCleanup(func() {
			cancel()
			<-done
			client.Close()
			server.Close()
		})
	})

	It("reads every page, resumes its watch, and lists again when the history is gone", func() {
		exchange("limit=", `{"metadata":{"continue":"more"},"items":[`+object("b", "1")+`]}`)
		exchange("continue=more", `{"items":[`+object("a", "2")+`],"metadata":{"resourceVersion":"2"}}`)
		exchange("resourceVersion=2", `{"type":"DELETED","object":`+object("b", "3")+`}{"type":"BOOKMARK","object":`+object("", "9")+`}`)
		exchange("resourceVersion=9", `{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}`)
		Expect(mirror.View().Items).To(Equal([]string{"a"}))
		exchange("limit=", `{"metadata":{"resourceVersion":"20"},"items":null}`)
		Eventually(mirror.View, "30s").Should(And(HaveField("Items", BeEmpty()), HaveField("Live()", true)))
	})

	DescribeTable("does not take a bad list for an empty one",
		func(reply string) {
			exchange("limit=", reply)
			Eventually(mirror.View, "30s").ShouldNot(HaveField("Fault", BeNil()))
			Expect(mirror.View()).To(And(HaveField("Synced", false), HaveField("Fault.Reason", diagnosis.APIUnavailable)))
		},
		Entry("cut off", `{"metadata":{"resourceVersion":"1"},"items":[]`),
		Entry("from a proxy", `<html>`),
		Entry("of another shape", `[]`),
	)
})
