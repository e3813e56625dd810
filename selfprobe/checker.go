package selfprobe

import (
	"context"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/webhookready/webhookready/internal/certchain"
)

// Checker returns a check that calls the target on every probe.
//
// It passes when the target completes TLS with a certificate that is within its
// dates, even if Insecure is set, and, if there is a Path, gives a valid reply
// there, be it a denial. The review is a dry-run CONNECT without an object, or a
// conversion of no objects. controller-runtime's typed defaulters, validators
// and converters answer those without running your code; a raw
// admission.Handler does see them.
func Checker(target Target) healthz.Checker {
	return func(request *http.Request) error {
		ctx := context.Background()
		if request != nil {
			// Newer managers cancel a probe's context at SIGTERM, while the server still answers.
			ctx = context.WithoutCancel(request.Context())
		}
		chain, err := Handshake(ctx, target)
		if err != nil {
			return err
		}
		if fault := certchain.Dates(chain[0], time.Now()); fault != nil {
			return fault
		}
		switch {
		case target.Path == "":
		case target.Kind == Conversion:
			_, err = Convert(ctx, target, nil)
		default:
			_, err = Admit(ctx, target, &admissionv1.AdmissionRequest{Operation: admissionv1.Connect, DryRun: ptr.To(true)})
		}
		return err
	}
}
