package inspect

import (
	"crypto/x509"
	"net"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// observation is everything that one inspection saw.
type observation struct {
	at time.Time
	// missing is set if the target does not exist.
	missing bool
	// guessed is set if the entries only look like the target's. They may explain a fault, but prove nothing.
	guessed bool
	// unread has the failed reads that may hide entries.
	unread []*diagnosis.Finding

	// entries are the target's. others are the rest, which a dry run may reach too.
	entries, others []entry
	resources       []resource
	// namespaces has nil labels for one that exists but could not be read.
	namespaces  map[string]labels.Set
	backends    map[types.NamespacedName]*backend
	deployments []appsv1.Deployment

	dryRuns  []dryRun
	canaries map[entryID]canaryCall
	// unplaced has the manifests whose kind the API server does not serve.
	unplaced []*diagnosis.Finding
	sights   map[socket]*sight
}

func (o *observation) namespace(name string) webhooks.Namespace {
	return webhooks.Namespace{Name: name, Labels: o.namespaces[name]}
}

// entry is a webhooks.Entry with what matching any resource needs.
type entry struct {
	webhooks.Entry
	// exact means matchPolicy Exact.
	exact bool
}

type entryID struct {
	kind        webhooks.Kind
	owner, name string
}

func (e entry) id() entryID { return entryID{e.Kind, e.Owner, e.Name} }

// route is shared by the entries that the API server reaches in the same way.
type route struct {
	service types.NamespacedName
	port    int32
	url     string
}

func (e entry) route() route { return route{e.Service, e.Port, e.URL} }

func (e entry) location() string {
	if e.URL != "" {
		return e.URL
	}
	return "https://" + net.JoinHostPort(webhooks.ServerName(e.Service), strconv.Itoa(int(e.Port))) + e.Path
}

// backend is a Service and what stands behind it.
type backend struct {
	// service is nil if it is missing or, with unread set, could not be read.
	service *corev1.Service
	// unread is set if the Service or its endpoints could not be read.
	unread    *diagnosis.Finding
	endpoints []webhooks.Endpoint
	// pods are the selected ones; strangers are others nearby, read only if there are none.
	pods, strangers []corev1.Pod
	// deployments make pods that the Service selects. unlisted is set if they could not be read.
	deployments []appsv1.Deployment
	unlisted    *diagnosis.Finding
	// troubles has what Events and logs say about each pod that is not ready or not listening.
	troubles map[string]trouble
}

func (b *backend) pod(name string) *corev1.Pod {
	if i := slices.IndexFunc(b.pods, func(pod corev1.Pod) bool { return pod.Name == name }); i >= 0 {
		return &b.pods[i]
	}
	return nil
}

// behind returns the endpoints of the Service port that an entry calls.
func (b *backend) behind(port int32) []webhooks.Endpoint {
	if b.service == nil {
		return nil
	}
	servicePort, fault := webhooks.ResolvePort(b.service, port)
	if fault != nil {
		return nil
	}
	var endpoints []webhooks.Endpoint
	for _, endpoint := range b.endpoints {
		// The API server uses the first family of a dual-stack Service.
		primary := len(b.service.Spec.IPFamilies) == 0 || b.service.Spec.IPFamilies[0] == endpoint.Family()
		if primary && endpoint.PortName == servicePort.Name && endpoint.Port != 0 {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}

// routable returns the endpoints that kube-proxy sends new connections to.
func routable(endpoints []webhooks.Endpoint) []webhooks.Endpoint {
	ready := slices.DeleteFunc(slices.Clone(endpoints), func(e webhooks.Endpoint) bool { return !e.Ready })
	if len(ready) > 0 {
		return ready
	}
	return slices.DeleteFunc(slices.Clone(endpoints), func(e webhooks.Endpoint) bool { return !e.Serving || !e.Terminating })
}

// trouble is what a pod's latest warning and last run say.
type trouble struct {
	event *corev1.Event
	// lastLog is the end of the output of a container that exited.
	lastLog string
}

// socket is one pod's port, called by one Service's name.
type socket struct {
	service types.NamespacedName
	pod     string
	port    int32
}

func socketOf(e entry, endpoint webhooks.Endpoint) socket {
	return socket{e.Service, endpoint.Pod, endpoint.Port}
}

// sight is what was seen of a socket, in two independent ways.
type sight struct {
	// A port-forward ends on the pod's loopback, and shows the certificate.
	// unforwarded is set if there was none; otherwise handshake has its outcome.
	unforwarded *diagnosis.Finding
	handshake   error
	chain       []*x509.Certificate
	// otherPort is a declared port that serves the Service's name while this one refuses.
	otherPort int32

	// The pod proxy dials the pod's IP from the API server, and verifies nothing.
	// unproxied is set if it could not be used; otherwise proxy has its outcome.
	unproxied *diagnosis.Finding
	proxy     error

	// served says for each path that was asked whether it has a handler.
	served map[string]bool
}

func (s *sight) proxied() bool { return s != nil && s.unproxied == nil && s.proxy == nil }

// canaryCall is the outcome of the canary's dry run.
type canaryCall struct {
	pod   string
	fault *diagnosis.Finding
}
