package selfprobe_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/selfprobe"
)

// FuzzReply checks that any reply is either valid, or explained in one printable line.
func FuzzReply(f *testing.F) {
	const thing = `{"apiVersion": "example.com/v2", "kind": "Thing", "metadata": {"name": "one", "labels": {"a": "b"}}}`
	for _, seed := range []reply{
		allowed, admission(`"allowed": true, "patch": "W10=", "patchType": "JSONPatch"`), allowed.with("$UID", `\u001b[2J`),
		conversion(thing), conversion("null"), conversion(thing).with(`{"a": "b"}`, "7"),
		{body: "null"}, {body: "k8s\x00\x0a"}, {body: "a: &a [*a]"}, {body: `{"kind": "Status", "apiVersion": "v1"}`},
	} {
		f.Add(seed.body, uint8(0))
	}
	var answer atomic.Pointer[reply]
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer.Load().ServeHTTP(w, r) }))
	f.Cleanup(server.Close)

	f.Fuzz(func(t *testing.T, body string, variant uint8) {
		answer.Store(&reply{body: body})
		target := selfprobe.Target{Address: server.Listener.Addr().String(), Insecure: true, Timeout: time.Minute, Kind: selfprobe.Kind(variant & 1)}
		lax := variant&2 != 0
		if lax {
			target.ReviewVersions = []string{"v1beta1"}
		}
		admitted, admitErr := selfprobe.Admit(t.Context(), target, &admissionv1.AdmissionRequest{UID: "sent"})
		if admitErr == nil && !lax && admitted.UID != "sent" {
			t.Errorf("accepted the uid %q", admitted.UID)
		}
		converted, convertErr := selfprobe.Convert(t.Context(), target, &apiextensionsv1.ConversionRequest{
			DesiredAPIVersion: "example.com/v2", Objects: []runtime.RawExtension{{Raw: []byte(thing)}},
		})
		if convertErr == nil && len(converted.ConvertedObjects) != 1 {
			t.Errorf("accepted %d objects for one", len(converted.ConvertedObjects))
		}
		for _, err := range []error{admitErr, convertErr} {
			if finding := new(diagnosis.Finding); err != nil &&
				(!errors.As(err, &finding) || finding.Reason != diagnosis.BadReview || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
				t.Errorf("not a printable BadReview: %q", err)
			}
		}
	})
}
