package selfprobe_test

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"go.uber.org/goleak"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
)

func TestSelfprobe(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	logf.SetLogger(logr.Discard())
	RunSpecs(t, "selfprobe")
}

const serviceName = "hook.operators.svc"

var (
	ca      = testcert.NewCA(testcert.Spec{Names: []string{"the CA"}})
	serving = ca.IssueFor(serviceName, "127.0.0.1")
)

// forbidLeaks runs after the clean-up of whatever the spec starts later.
func forbidLeaks() {
	before := goleak.IgnoreCurrent()
	DeferCleanup(func() {
		Eventually(func() error {
			return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"))
		}).Should(Succeed())
	})
}

func serve(handler http.Handler, options ...func(*tls.Config)) selfprobe.Target {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*serving.TLS()}}
	for _, option := range options {
		option(server.TLS)
	}
	server.StartTLS()
	DeferCleanup(server.Close)
	return selfprobe.Target{
		Address: server.Listener.Addr().String(), ServerName: serviceName, Path: "/hook", CABundle: ca.CertPEM, Timeout: time.Minute,
	}
}

func presenting(pair *testcert.Pair) func(*tls.Config) {
	return func(config *tls.Config) { config.Certificates = []tls.Certificate{*pair.TLS()} }
}

func listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() { _ = listener.Close() })
	return listener
}

func closedAddress() string {
	listener := listen()
	Expect(listener.Close()).To(Succeed())
	return listener.Addr().String()
}

// reply is a canned answer, in whose body $UID stands for the request's.
type reply struct {
	status      int
	contentType string
	body        string
}

func (r reply) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var review struct{ Request struct{ UID string } }
	_ = json.NewDecoder(request.Body).Decode(&review)
	if r.contentType != "" {
		w.Header().Set("Content-Type", r.contentType)
	}
	w.WriteHeader(max(r.status, http.StatusOK))
	_, _ = io.WriteString(w, strings.ReplaceAll(r.body, "$UID", review.Request.UID))
}

func admission(response string) reply {
	return reply{body: `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": "$UID", ` + response + `}}`}
}

func conversion(objects string) reply {
	return reply{body: `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": ` +
		`{"uid": "$UID", "result": {"status": "Success"}, "convertedObjects": [` + objects + `]}}`}
}

var allowed = admission(`"allowed": true`)

func (r reply) with(old, replacement string) reply {
	r.body = strings.Replace(r.body, old, replacement, 1)
	return r
}

func failWith(reason diagnosis.Reason, phrases ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{WithTransform(diagnosis.ReasonOf, Equal(reason)), HaveField("Fix", Not(BeEmpty()))}
	for _, phrase := range phrases {
		matchers = append(matchers, MatchError(ContainSubstring(phrase)))
	}
	return And(matchers...)
}
