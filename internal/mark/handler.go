package mark

import (
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// maxReviewSize holds two copies of a Service whose annotations are at their limit.
	maxReviewSize = 2 << 20
	// deadline frees the connection of a caller that stalls.
	deadline = 5 * time.Second
	// maxUIDLength keeps the handler from echoing bulk.
	maxUIDLength = 128
)

// review is the little that the handler reads of an AdmissionReview.
type review struct {
	metav1.TypeMeta `json:",inline"`
	Request         struct {
		UID    types.UID `json:"uid"`
		Object struct {
			Metadata struct {
				Labels map[string]string `json:"labels"`
			} `json:"metadata"`
		} `json:"object"`
	} `json:"request"`
}

// Handler admits every review and adds the mark. It reveals only the pod's name.
func Handler(pod string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A pooled connection would let the next probe pass on a route that is gone.
		w.Header().Set("Connection", "close")
		if r.Method != http.MethodPost {
			w.Header().Set("Allow", http.MethodPost)
			http.Error(w, "POST an AdmissionReview", http.StatusMethodNotAllowed)
			return
		}
		control, until := http.NewResponseController(w), time.Now().Add(deadline)
		_, _ = control.SetReadDeadline(until), control.SetWriteDeadline(until.Add(time.Second))

		var got review
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReviewSize)).Decode(&got)
		if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
			http.Error(w, "the review is larger than 2 MiB", http.StatusRequestEntityTooLarge)
			return
		}
		if uid := got.Request.UID; err != nil || got.Kind != "AdmissionReview" || uid == "" || len(uid) > maxUIDLength {
			http.Error(w, "the body is not an AdmissionReview with a request uid", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer(got, CalledAs(r), pod)) // Fails only if the caller left.
	})
}

func answer(got review, serverName, pod string) admissionv1.AdmissionReview {
	// The API server picks a canary's uid, so there the nonce comes as the label.
	mark := Mark{Nonce: cmp.Or(got.Request.Object.Metadata.Labels[Label], string(got.Request.UID)), ServerName: serverName, Pod: pod}
	if len(validation.IsValidLabelValue(mark.Nonce)) > 0 {
		mark.Nonce = ""
	}
	if len(validation.IsDNS1123Subdomain(mark.ServerName)) > 0 {
		mark.ServerName = ""
	}
	if got.APIVersion != "admission.k8s.io/v1beta1" {
		got.APIVersion = admissionv1.SchemeGroupVersion.String()
	}
	return admissionv1.AdmissionReview{
		TypeMeta: got.TypeMeta,
		Response: &admissionv1.AdmissionResponse{UID: got.Request.UID, Allowed: true, Warnings: []string{mark.String()}},
	}
}

// CalledAs returns the host name that the caller asked for.
func CalledAs(r *http.Request) string {
	if r.TLS != nil && r.TLS.ServerName != "" {
		return r.TLS.ServerName
	}
	if host, _, err := net.SplitHostPort(r.Host); err == nil {
		return host
	}
	return r.Host
}
