package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/webhookready/webhookready/internal/kube"
)

// listPatience bounds a list that only looks for an object to probe with.
const listPatience = 2 * time.Second

// Options say what to inspect, and how.
type Options struct {
	Target Target
	// Namespace is that of the target, and of manifests that name none.
	Namespace string
	// Manifests are dry-run in place of the canary and the probes.
	Manifests []*unstructured.Unstructured
	// ExpectDenied demands that an entry of the target refuses each manifest.
	ExpectDenied bool
	// NoProbes leaves only the canary and the manifests to prove a call with.
	NoProbes bool
	// FromGo makes advice name the fields of wait.Options in place of flags.
	FromGo bool

	// The rest is for Wait.

	// Calls is how many in a row must pass. Zero means DefaultCalls.
	Calls int
	// AcceptInferred lets it end without a call through the Service.
	AcceptInferred bool
	// Progress gets each report that does not end the wait.
	Progress func(*Result)
}

// spelling is what the caller knows the options by.
type spelling struct{ manifests, expectDenied, acceptInferred string }

func (o Options) spelling() spelling {
	if o.FromGo {
		return spelling{"Options.Manifests", "Options.ExpectDenied", "Options.AcceptInferred"}
	}
	return spelling{"-f", "--expect-denied", "--accept-inferred"}
}

func (o Options) validate() error {
	if problems := validation.IsDNS1123Label(o.Namespace); len(problems) > 0 {
		return fmt.Errorf("the namespace %q is not valid: %s", o.Namespace, problems[0])
	}
	if o.ExpectDenied && len(o.Manifests) == 0 {
		return errors.New("expecting a denial needs a manifest that the webhook refuses")
	}
	if o.Calls < 0 {
		return fmt.Errorf("%d calls in a row make no sense", o.Calls)
	}
	return nil
}

// Inspector serves one Check or Wait at a time.
type Inspector struct {
	options   Options
	config    *rest.Config
	transport http.RoundTripper
	kube      *kube.Client
	typed     kubernetes.Interface
	metadata  metadata.Interface
	rest      rest.Interface

	// hedging is nil except during a wait.
	hedging *hedgePace
	// crds and handlers carry what is costly to learn from one round of a wait to the next.
	crds     map[string]crd
	handlers sync.Map
}

// New makes no request.
func New(config *rest.Config, options Options) (*Inspector, error) {
	options.Namespace = cmp.Or(options.Namespace, metav1.NamespaceDefault)
	if err := options.validate(); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.UserAgent = "kubectl-webhookready"
	// maxInFlight is the limit, and warnings about made-up objects help nobody.
	config.RateLimiter, config.QPS = nil, -1
	config.WarningHandler, config.WarningHandlerWithContext = nil, rest.NoWarnings{}

	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building an API client: %w", err)
	}
	in := &Inspector{options: options, config: config, crds: map[string]crd{}, transport: cmp.Or(httpClient.Transport, http.DefaultTransport)}
	var errs [3]error
	in.kube, errs[0] = kube.NewClient(config)
	in.typed, errs[1] = kubernetes.NewForConfigAndClient(config, httpClient)
	in.metadata, errs[2] = metadata.NewForConfigAndClient(config, httpClient)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	in.rest = in.typed.Discovery().RESTClient()
	return in, nil
}

// Close drops the idle connections.
func (in *Inspector) Close() {
	in.kube.Close()
	utilnet.CloseIdleConnectionsFor(in.transport)
}

// Check inspects the target once. What cannot be found out is in the report.
func (in *Inspector) Check(ctx context.Context) *Result {
	o := &observation{}
	in.read(ctx, o)
	in.probe(ctx, o)
	return judge{observation: o, options: in.options}.report()
}

func (in *Inspector) probe(ctx context.Context, o *observation) {
	if len(o.entries) > 0 {
		var sights map[socket]*sight
		together(func() { in.call(ctx, o) }, func() { sights = in.look(ctx, o) })
		o.sights = sights
		in.readTroubles(ctx, o)
	}
	o.at = time.Now()
}
