package inspect

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"

	"github.com/webhookready/webhookready/diagnosis"
)

var _ = Describe("The pod proxy", func() {
	const page = "<html>No.</html>"
	reached := Satisfy((*sight).proxied)
	untold := func(reason diagnosis.Reason) OmegaMatcher {
		return Satisfy(func(seen *sight) bool {
			return seen.proxy == nil && seen.unproxied != nil && seen.unproxied.Reason == reason
		})
	}

	DescribeTable("makes of",
		func(ctx context.Context, code int, body string, expected OmegaMatcher) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(code)
				_, _ = io.WriteString(w, body)
			}))
			defer server.Close()
			in, err := New(&rest.Config{Host: server.URL}, Options{})
			Expect(err).NotTo(HaveOccurred())
			defer in.Close()
			v := &visit{socket: socket{hooks, "pod-0", 9443}, sight: &sight{}}
			in.reach(ctx, v)
			Expect(v.sight).To(expected)
		},
		Entry("a plain 404 that the pod was reached", 404, "404 page not found", reached),
		Entry("a 404 as a Status the same", 404, `{"kind": "Status"}`, reached),
		Entry("the API server's 503 that it was not", 503, `{"kind": "Status"}`, Satisfy(func(seen *sight) bool { return seen.proxy != nil })),
		Entry("a failed webhook's 500 nothing", 500,
			`{"kind": "Status", "code": 500, "message": "Internal error occurred: failed calling webhook \"a\": connection refused"}`, untold(diagnosis.APIUnavailable)),
		Entry("a webhook's denial nothing, whatever its code", 404,
			`{"kind": "Status", "code": 404, "message": "admission webhook \"a\" denied the request"}`, untold(diagnosis.APIUnavailable)),
		Entry("a webhook's 403 no missing rule", 403,
			`{"kind": "Status", "code": 403, "message": "admission webhook \"a\" denied the request", "details": {"kind": "pods"}}`, untold(diagnosis.APIUnavailable)),
		Entry("a 403 about pods a missing rule", 403, `{"kind": "Status", "code": 403, "details": {"kind": "pods"}}`, untold(diagnosis.PermissionDenied)),
		Entry("another 403 nothing", 403, `{"kind": "Status", "code": 403}`, untold(diagnosis.APIUnavailable)),
		Entry("a 401 nothing", 401, `{"kind": "Status"}`, untold(diagnosis.APIUnavailable)),
		Entry("the API server's 504 nothing", 504, `{"kind": "Status"}`, untold(diagnosis.APIUnavailable)),
		Entry("a gateway's 403 nothing", 403, page, untold(diagnosis.APIUnavailable)),
		Entry("a gateway's 429 nothing", 429, page, untold(diagnosis.APIUnavailable)),
		Entry("a gateway's 502 nothing", 502, page, untold(diagnosis.APIUnavailable)),
		Entry("a gateway's 503 nothing", 503, page, untold(diagnosis.APIUnavailable)),
		Entry("a gateway's 504 nothing", 504, page, untold(diagnosis.APIUnavailable)),
	)
})
