package readiness

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
)

// Server is controller-runtime's webhook server, and the proof that it can be called.
type Server struct {
	options    Options
	complaints []*diagnosis.Finding
	webhook    webhook.Options
	// switchedOff means that webhooks are off on purpose; neverListens, that Start has nothing to do.
	switchedOff, neverListens bool

	// registry takes the user's handlers and is never started. serving listens,
	// and passes calls through front to the registry's mux.
	registry, serving webhook.Server
	front             *front
	// configureTLS is set by Start, before serving reads it.
	configureTLS func(*tls.Config)

	// passing is Check's fast path: the pod has been Ready and still is.
	passing atomic.Bool
	// changed wakes the prover.
	changed chan struct{}

	mu    sync.Mutex
	paths []string
	plan  proof.Plan
	// replanned is closed and replaced along with plan.
	replanned  chan struct{}
	checkFault *diagnosis.Finding

	started, stopped, inCluster, passed, stopping bool
}

var _ webhook.Server = (*Server)(nil)

// NewServer returns a server to use in place of webhook.NewServer's. It does no
// I/O and cannot fail.
func NewServer(serverOptions webhook.Options, options Options) *Server {
	s := &Server{changed: make(chan struct{}, 1), replanned: make(chan struct{})}
	s.options, s.complaints = options.withDefaults(os.Getenv(proofVariable))
	s.neverListens = serverOptions.Port < 0 && negativePortDisables()
	s.switchedOff = s.neverListens || os.Getenv(enabledVariable) == "false"

	if serverOptions.Port <= 0 && !s.neverListens {
		serverOptions.Port = webhook.DefaultPort
	}
	serverOptions.CertDir = cmp.Or(serverOptions.CertDir, filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs"))
	if serverOptions.WebhookMux == nil {
		serverOptions.WebhookMux = http.NewServeMux()
	}
	s.webhook, s.registry = serverOptions, webhook.NewServer(serverOptions)
	s.front = &front{next: serverOptions.WebhookMux, callHold: s.options.Limits.CallHold, port: serverOptions.Port}

	serverOptions.WebhookMux = http.NewServeMux()
	serverOptions.WebhookMux.Handle("/", s.front)
	serverOptions.TLSOpts = append(slices.Clone(serverOptions.TLSOpts), func(config *tls.Config) { s.configureTLS(config) })
	s.serving = webhook.NewServer(serverOptions)

	s.setPlan(blockedPlan(&diagnosis.Finding{
		Reason:   diagnosis.NotStarted,
		Cause:    "the webhook server has not been started",
		Evidence: "a manager starts it only if it is ctrl.Options.WebhookServer and a webhook is registered",
		Fix:      "register a webhook or call mgr.GetWebhookServer(); to run without webhooks, set ENABLE_WEBHOOKS=false",
	}))
	return s
}

// negativePortDisables asks the linked controller-runtime: older ones read a negative port as the default.
func negativePortDisables() bool {
	return webhook.NewServer(webhook.Options{Port: -1}).StartedChecker()(nil) == nil
}

// NeedLeaderElection returns false: every replica serves, and proves, for itself.
func (*Server) NeedLeaderElection() bool { return false }

// Register serves a webhook at a path. Like the stock server, it panics if the path is taken.
func (s *Server) Register(path string, hook http.Handler) {
	s.registry.Register(path, hook)
	s.mu.Lock()
	s.paths = append(s.paths, path)
	s.mu.Unlock()
	s.wake()
}

// WebhookMux returns the mux that holds the registered webhooks. It is never nil.
func (s *Server) WebhookMux() *http.ServeMux { return s.webhook.WebhookMux }

// StartedChecker is the stock check, which passes once the port accepts TLS. See [Server.Check].
func (s *Server) StartedChecker() healthz.Checker { return s.serving.StartedChecker() }

func (s *Server) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// setPlan needs s.mu.
func (s *Server) setPlan(plan proof.Plan) {
	if s.switchedOff {
		if plan.Ready = true; !s.started {
			plan.Faults = nil
		}
		for i := range plan.Faults {
			plan.Faults[i].Gating = false
		}
	}
	s.plan = plan
	s.passing.Store(plan.Ready && s.passed && s.checkFault == nil)
	close(s.replanned)
	s.replanned = make(chan struct{})
}

// blockedPlan stands in while there is no listener to prove.
func blockedPlan(finding *diagnosis.Finding) proof.Plan {
	return proof.Plan{Faults: []proof.Fault{{Stage: diagnosis.StageListener, Effect: proof.Fatal, Finding: finding, Gating: true}}}
}
