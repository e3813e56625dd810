package readiness

import (
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/webhookready/webhookready/selfprobe"
)

// Proof names the last stage that is demanded.
type Proof string

const (
	// ProofLocal demands the certificate and the listener. It needs no RBAC and
	// makes no API call, except to read Options.CertSecret.
	ProofLocal Proof = "local"
	// ProofTrust adds the caBundles and the handlers. It changes no Service.
	ProofTrust Proof = "trust"
	// ProofService adds a call through the Service, and the canary where it is installed.
	ProofService Proof = "service"
	// ProofAPIServer insists on the canary.
	ProofAPIServer Proof = "apiserver"
)

// Options configure the proof. The zero value suits a kubebuilder project.
//
// A bad value never stops the manager: it is reported as
// diagnosis.InvalidOption, and the default is used.
type Options struct {
	// Config reaches the API server. It defaults to that of ctrl.GetConfig.
	Config *rest.Config

	// Pod is the pod that the process runs in. It defaults to the one that
	// Config's ServiceAccount token is bound to; set it when Config has other
	// credentials. A process with no pod is outside a cluster.
	Pod types.NamespacedName

	// Proof defaults to ProofService in a cluster and ProofLocal outside one.
	// The environment variable WEBHOOKREADY_PROOF overrides it.
	Proof Proof

	// Strict keeps the pod unready until the proof passes, where it would
	// otherwise be Ready with a warning after Limits.Delay. The price is that a
	// restart during an outage of the API server or the network stays unready.
	Strict bool

	// Services names the webhook's Services in the pod's namespace. By default
	// they are those that the certificate names, and those that list the pod on
	// the webhook port. Named Services need only the verb get to be read.
	Services []string

	// MutatingConfigurations and ValidatingConfigurations name the webhook
	// configurations, which are then waited for, and need only the verb get. If
	// either is set, no other configuration is read. Following a rotation of the
	// CA needs list and watch on their names.
	MutatingConfigurations, ValidatingConfigurations []string

	// CRDs does the same for the CRDs whose conversion this server serves.
	CRDs []string

	// ListCRDs searches all CRDs for conversions, as is done unasked when the
	// path /convert is registered. It reads every CRD once, a page at a time.
	ListCRDs bool

	// CertSecret names a TLS Secret in the pod's namespace. It is watched
	// through the API, which shows a new certificate up to 90 s sooner than a
	// volume does. The files are the fallback while the API cannot be read.
	CertSecret string

	// Checks must pass too, on every call of Server.Check. They do not hold up the proof.
	Checks []healthz.Checker

	// Limits are the time limits.
	Limits Limits

	// Dial connects to pod IPs and ClusterIPs. It defaults to a plain TCP dial.
	Dial selfprobe.DialFunc

	// Logger defaults to controller-runtime's, named "webhookready".
	Logger logr.Logger
}

// Limits bound each wait. Zero means the default.
type Limits struct {
	// Delay is how long a stage that fails keeps the pod unready, counted from
	// when nothing blocks it any more. It defaults to 15 s.
	Delay time.Duration
	// InstallDelay replaces Delay on a fresh install, so that a broken install
	// fails helm --wait. It defaults to 10 min.
	InstallDelay time.Duration
	// InstallWindow makes a pod a fresh install if it was created this close to
	// its Service and has not restarted. It defaults to 1 min.
	InstallWindow time.Duration

	// Open is how long the Service stays open at a stretch. It defaults to 30 s.
	Open time.Duration
	// PeerWait is how long opening waits for other pods to listen or to go. It defaults to 3 s.
	PeerWait time.Duration
	// CallHold is how long an admission call waits for the pod to be Ready while
	// the Service is open, before it is told to retry. It defaults to 2 s.
	CallHold time.Duration
	// CheckHold is how long Check waits for a proof in flight. Keep it below the
	// probe's timeoutSeconds. It defaults to 700 ms.
	CheckHold time.Duration

	// DrainMin and DrainMax bound how long DrainContext keeps serving. Keep them
	// below terminationGracePeriodSeconds. They default to 5 s and 7 s.
	DrainMin, DrainMax time.Duration
}
