package readiness

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

func review(group, resource, subResource, namespace, name string) string {
	return fmt.Sprintf(`{"kind":"AdmissionReview","request":{"uid":"u","resource":{"group":%q,"resource":%q},"subResource":%q,
		"name":%q,"namespace":%q,"object":{"data":%q}}}`, group, resource, subResource, name, namespace, strings.Repeat("x", 4*peekSize))
}

var _ = DescribeTable("While the Service is open",
	func(host, body string, status int) {
		f := &front{namespace: "system", callHold: time.Millisecond, next: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
		})}
		f.hold([]string{"hook"}, []webhooks.Entry{{Path: "/validate"}})
		reply := httptest.NewRecorder()
		f.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "https://"+host+"/validate", strings.NewReader(body)))
		if Expect(reply).To(HaveHTTPStatus(status)); status == http.StatusOK {
			Expect(reply).To(HaveHTTPBody(body))
		} else {
			Expect(reply).To(And(HaveHTTPHeaderWithValue("Retry-After", "1"), HaveHTTPHeaderWithValue("Connection", "close")))
		}
	},
	Entry("a review is told to retry", "hook.system.svc", review("", "pods", "", "system", "p"), http.StatusServiceUnavailable),
	Entry("so is one of another Service", "hook.system.svc", review("", "services", "", "other", "hook"), http.StatusServiceUnavailable),
	Entry("one of our Service passes", "hook.system.svc", review("", "services", "", "system", "hook"), http.StatusOK),
	Entry("a pod's status passes", "hook.system.svc", review("", "pods", "status", "system", "p"), http.StatusOK),
	Entry("an EndpointSlice passes", "hook.system.svc", review("discovery.k8s.io", "endpointslices", "", "system", "s"), http.StatusOK),
	Entry("a lease passes", "hook.system.svc", review("coordination.k8s.io", "leases", "", "kube-system", "l"), http.StatusOK),
	Entry("a conversion passes", "hook.system.svc", `{"kind":"ConversionReview","request":{"uid":"u","objects":[{}]}}`, http.StatusOK),
	Entry("a call on another Service passes", "other.system.svc", review("", "pods", "", "system", "p"), http.StatusOK),
)

func FuzzPeek(f *testing.F) {
	f.Add(`{"request":{"resource":{"resource":"pods"},"name":1}}`)
	f.Add(`{"request":[`)
	f.Fuzz(func(t *testing.T, body string) {
		request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
		peek(request)
		if left, err := io.ReadAll(request.Body); err != nil || string(left) != body {
			t.Errorf("the handler would read %q (%v), not %q", left, err, body)
		}
	})
}

var _ = DescribeTable("The pod of a token",
	func(claims, hostname string, want identity) {
		Expect(identityOf("h."+base64.RawURLEncoding.EncodeToString([]byte(claims))+".s\n", hostname)).To(Equal(want))
	},
	Entry("is the one that it is bound to", `{"kubernetes.io":{"namespace":"ns","pod":{"name":"p","uid":"u"}}}`, "node",
		identity{types.NamespacedName{Namespace: "ns", Name: "p"}, "u"}),
	Entry("is the host for a legacy token", `{"kubernetes.io/serviceaccount/namespace":"ns"}`, "p",
		identity{pod: types.NamespacedName{Namespace: "ns", Name: "p"}}),
	Entry("is none for kubectl create token", `{"kubernetes.io":{"namespace":"ns"}}`, "", identity{}),
	Entry("is none for a person", `{"sub":"me"}`, "laptop", identity{}),
	Entry("is none for rubbish", `]`, "", identity{}),
)

var _ = Describe("The limits", func() {
	It("default to those of the manual", func() {
		options, bad := Options{}.withDefaults("")
		Expect(bad).To(BeEmpty())
		Expect(options.Limits).To(Equal(Limits{
			Delay: 15 * time.Second, InstallDelay: 10 * time.Minute, InstallWindow: time.Minute, Open: 30 * time.Second, PeerWait: 3 * time.Second,
			CallHold: 2 * time.Second, CheckHold: 700 * time.Millisecond, DrainMin: 5 * time.Second, DrainMax: 7 * time.Second,
		}))
	})

	DescribeTable("of the drain follow each other",
		func(given Limits, want time.Duration) {
			options, _ := Options{Limits: given}.withDefaults("")
			Expect(options.Limits).To(And(HaveField("DrainMin", want), HaveField("DrainMax", want)))
		},
		Entry(nil, Limits{DrainMin: time.Minute}, time.Minute),
		Entry(nil, Limits{DrainMax: time.Second}, time.Second),
		Entry(nil, Limits{DrainMin: time.Minute, DrainMax: time.Second}, time.Second),
	)
})

var _ = Describe("A fault that flaps", func() {
	It("is told a bounded number of times", func() {
		lines := 0
		report := newReporter(funcr.New(func(string, string) { lines++ }, funcr.Options{}), 0)
		defer report.close()
		for range 1000 {
			for _, plan := range []proof.Plan{
				blockedPlan(&diagnosis.Finding{Reason: diagnosis.ListenerDown}),
				{Tried: map[diagnosis.Stage]bool{diagnosis.StageListener: true}},
			} {
				report.update(Status{Stages: stageResults(plan, false)}, plan, time.Now())
			}
		}
		Expect(lines).To(BeNumerically("~", reportBurst, 5))
	})
})

var _ = Describe("Lost access to the API server after Ready", func() {
	var (
		down, alsoDown = lostAccess(diagnosis.APIUnavailable, "one watch"), lostAccess(diagnosis.APIUnavailable, "another")
		denied         = lostAccess(diagnosis.PermissionDenied, "one watch")
		neverAllowed   = lostAccess(diagnosis.PermissionDenied, "another")
		linesAt        func(time.Duration, ...proof.Fault) int
	)

	BeforeEach(func() {
		lines, began := 0, time.Now()
		report := newReporter(funcr.New(func(string, string) { lines++ }, funcr.Options{}), 0)
		DeferCleanup(report.close)
		linesAt = func(age time.Duration, faults ...proof.Fault) int {
			plan := proof.Plan{WasReady: true, Faults: faults}
			lines = 0
			report.update(Status{Stages: stageResults(plan, false)}, plan, began.Add(age))
			return lines
		}
		linesAt(0)
	})

	It("is told once, and only if it lasts", func() {
		Expect(linesAt(time.Second, down, alsoDown)).To(BeZero())
		Expect(linesAt(time.Second+blip, down, alsoDown)).To(Equal(1))
	})

	It("is timed afresh after a recovery", func() {
		linesAt(time.Second, down)
		linesAt(2 * time.Second)
		Expect(linesAt(time.Hour, down)).To(BeZero())
	})

	It("is not blamed on a permission while the API server starts after an outage", func() {
		linesAt(time.Second, down)
		Expect(linesAt(time.Hour, down)).To(Equal(1))
		Expect(linesAt(time.Hour+time.Second, denied)).To(BeZero())
		Expect(linesAt(time.Hour+time.Second+blip, denied)).To(Equal(1))
	})

	It("is not told sooner because another permission has long been missing", func() {
		linesAt(time.Second, neverAllowed)
		Expect(linesAt(time.Hour, neverAllowed)).To(Equal(1))
		Expect(linesAt(time.Hour+time.Second, neverAllowed, down)).To(BeZero())
		Expect(linesAt(time.Hour+2*time.Second, neverAllowed, denied)).To(BeZero())
	})
})

func lostAccess(reason diagnosis.Reason, cause string) proof.Fault {
	return proof.Fault{Stage: diagnosis.StageTrust, Finding: &diagnosis.Finding{Reason: reason, Cause: cause}}
}
