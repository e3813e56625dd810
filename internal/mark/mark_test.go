package mark_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/webhookready/webhookready/internal/mark"
)

const canaryReview = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u",
	"object":{"metadata":{"labels":{"webhookready.github.io/canary":"N"}}}}}`

func send(method, body string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	mark.Handler("pod-1").ServeHTTP(recorder, httptest.NewRequest(method, "https://hook.system.svc/webhookready", strings.NewReader(body)))
	return recorder
}

var _ = Describe("The mark", func() {
	// Pods of other releases depend on every byte of this.
	It("has the format that was released, and gives away only the pod's name", func() {
		reply := send(http.MethodPost, canaryReview)
		Expect(reply).To(HaveHTTPHeaderWithValue("Connection", "close"))
		Expect(reply).To(HaveHTTPBody(MatchJSON(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"u",
			"allowed":true,"warnings":["webhookready.github.io/mark nonce=N service=hook.system.svc pod=pod-1"]}}`)))
		Expect(mark.Path).To(Equal("/webhookready"))
	})

	It("is found among other warnings, with fields of a later release", func() {
		found, ok := mark.Find([]string{
			"deprecated",
			"webhookready.github.io/mark nonce=N service=other.other.svc pod=stranger",
			"webhookready.github.io/mark nonce=old service=hook.system.svc pod=stale",
			"webhookready.github.io/mark nonce=N service=hook.system.svc pod=ours later=field",
		}, "N", "hook.system.svc")
		Expect(ok).To(BeTrue())
		Expect(found.Pod).To(Equal("ours"))
	})

	DescribeTable("is refused to",
		func(method, body string, status int) { Expect(send(method, body)).To(HaveHTTPStatus(status)) },
		Entry("a GET", http.MethodGet, "", http.StatusMethodNotAllowed),
		Entry("an empty body", http.MethodPost, "", http.StatusBadRequest),
		Entry("a review without a uid", http.MethodPost, `{"kind":"AdmissionReview","request":{}}`, http.StatusBadRequest),
		Entry("a body over the limit", http.MethodPost, `{"kind":"`+strings.Repeat("x", 3<<20), http.StatusRequestEntityTooLarge),
	)

	It("hangs up on a caller that stalls", func(ctx SpecContext) {
		server := httptest.NewServer(mark.Handler(""))
		defer server.Close()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		Expect(err).NotTo(HaveOccurred())
		defer conn.Close()
		Expect(io.WriteString(conn, "POST /webhookready HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")).Error().NotTo(HaveOccurred())
		Expect(conn.SetReadDeadline(time.Now().Add(time.Minute))).To(Succeed())
		Expect(io.ReadAll(conn)).To(ContainSubstring("400 Bad Request"))
	})
})

func FuzzHandler(f *testing.F) {
	f.Add(canaryReview)
	f.Add(strings.Replace(canaryReview, `"N"`, `"x pod=forged\n"`, 1))
	f.Fuzz(func(t *testing.T, body string) {
		reply := send(http.MethodPost, body)
		if reply.Body.Len() > 2048 {
			t.Fatalf("the reply echoes bulk: %s", reply.Body)
		}
		if reply.Code != http.StatusOK {
			return
		}
		var review admissionv1.AdmissionReview
		if err := json.Unmarshal(reply.Body.Bytes(), &review); err != nil || len(strings.Fields(review.Response.Warnings[0])) != 4 {
			t.Fatalf("the reply has no well-formed mark (%v): %s", err, reply.Body)
		}
	})
}
