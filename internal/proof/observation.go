package proof

import (
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// Level is the last stage that is demanded.
type Level int

// The levels, in rising order.
const (
	Local Level = iota
	Trust
	Route
	APIServer
)

// Policy is what stays the same for the life of the process.
type Policy struct {
	Level  Level
	Strict bool
	// Pod is empty outside a cluster. PodUID is empty if the token lacks it.
	Pod    types.NamespacedName
	PodUID types.UID
	// Host and Port are what the server binds.
	Host string
	Port int32
	// Forwarded means that a dial option stands between addresses and sockets.
	Forwarded bool
	// Services, if there are any, replace those that would be discovered.
	Services []string

	Delay, InstallDelay, InstallWindow, Open, PeerWait time.Duration
}

// Observation is all that the process knows at one moment.
type Observation struct {
	// Passed means that a readiness probe has been told that the pod is ready.
	Passed bool
	// Stopping means that the process has been asked to stop.
	Stopping bool

	Certificate certwatch.State
	// Unwatched means that only a handshake shows the certificate, so its fault must not prevent one.
	Unwatched bool
	// Verify judges the served chain as the API server would.
	Verify func(certwatch.Trust) *diagnosis.Finding
	// NotListening says why the server has not tried to listen yet.
	NotListening *diagnosis.Finding
	// Serves looks a path up in the mux; Paths are those known by name.
	Serves func(path string) bool
	Paths  []string

	// NoAccess says why the cluster cannot be observed at all.
	NoAccess  *diagnosis.Finding
	Pod       kube.View[Pod]
	Namespace kube.View[labels.Set]
	Services  kube.View[Service]
	Endpoints kube.View[[]webhooks.Endpoint]
	Sources   []Source
}

// Source is one query for configurations or CRDs. Each item is one object's entries.
type Source struct {
	Query kube.Query
	kube.View[[]webhooks.Entry]
}

// Pod is what matters of the process's own pod.
type Pod struct {
	UID       types.UID
	Labels    labels.Set
	IPs       []string
	Created   time.Time
	Restarted bool
	Ready     bool
	// HostNetwork pods may share their address with an API server.
	HostNetwork bool
}

// PodOf projects a pod.
func PodOf(pod *corev1.Pod) Pod {
	own := Pod{UID: pod.UID, Labels: pod.Labels, Created: pod.CreationTimestamp.Time, HostNetwork: pod.Spec.HostNetwork}
	if pod.Status.PodIP != "" {
		own.IPs = []string{pod.Status.PodIP}
	}
	for _, ip := range pod.Status.PodIPs {
		if ip.IP != pod.Status.PodIP {
			own.IPs = append(own.IPs, ip.IP)
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		// The count trails the restart; the termination before it does not.
		own.Restarted = own.Restarted || container.RestartCount > 0 ||
			container.State.Terminated != nil || container.LastTerminationState.Terminated != nil
	}
	for _, condition := range pod.Status.Conditions {
		own.Ready = own.Ready || (condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue)
	}
	return own
}

// Service is a Service without its bulk.
type Service struct {
	*corev1.Service
	Ownership gate.Ownership
}

// ServiceOf projects a Service, and takes it over.
func ServiceOf(service *corev1.Service) Service {
	ownership := gate.OwnershipOf(service)
	service.ManagedFields, service.Annotations = nil, nil
	return Service{Service: service, Ownership: ownership}
}

func (o Observation) leaf() *x509.Certificate {
	if len(o.Certificate.Chain) == 0 {
		return nil
	}
	return o.Certificate.Chain[0]
}

func (o Observation) watchesEntries() bool {
	return !slices.ContainsFunc(o.Sources, func(source Source) bool { return !source.Live() || source.Polled })
}

func (o Observation) pod() (Pod, bool) {
	if len(o.Pod.Items) == 0 {
		return Pod{}, false
	}
	return o.Pod.Items[0], true
}

// answered reports whether a first read has ended, well or badly.
func answered[T any](view kube.View[T]) bool { return view.Synced || view.Fault != nil }
