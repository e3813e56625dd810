package proof

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/internal/webhooks"
)

// scope is the part of the cluster that concerns this pod.
type scope struct {
	targets []*target
	// entries become the Plan's.
	entries []webhooks.Entry
	ownIPs  []string
}

// target is a Service that is ours by the certificate, the EndpointSlices or the options.
type target struct {
	name    types.NamespacedName
	service Service
	entries []webhooks.Entry
	// own, peers and bystanders have an item for each port. The last two are
	// other pods: on the ports that entries call, and on the Service's other ports.
	own, peers, bystanders []webhooks.Endpoint
	// selects means that the Service lists this pod, or is about to.
	selects bool
	// elsewhere means that it only shares our certificate: other pods serve its entries.
	elsewhere bool
}

func (t *target) exists() bool { return t.service.Service != nil }

func (s *step) findScope() scope {
	pod, podKnown := s.seen.pod()
	found := scope{ownIPs: pod.IPs}
	for _, name := range s.serviceNames() {
		t := s.findTarget(name)
		t.selects = t.exists() && (len(t.own) > 0 || (podKnown && webhooks.NotSelected(t.service.Service, "", pod.Labels) == nil))
		if len(found.ownIPs) == 0 && len(t.own) > 0 {
			found.ownIPs = []string{t.own[0].IP}
		}
		found.targets = append(found.targets, t)
	}
	servesSome := slices.ContainsFunc(found.targets, func(t *target) bool { return t.selects && len(t.entries) > 0 })
	for _, t := range found.targets {
		if t.elsewhere = servesSome && podKnown && t.exists() && !t.selects; !t.elsewhere {
			found.entries = append(found.entries, t.entries...)
		}
	}
	return found
}

func (s *step) serviceNames() []string {
	names := slices.Clone(s.policy.Services)
	if len(names) == 0 {
		if leaf := s.seen.leaf(); leaf != nil {
			for _, dnsName := range leaf.DNSNames {
				// A Service in another namespace cannot select this pod.
				if service, ok := webhooks.ParseServerName(dnsName); ok && service.Namespace == s.policy.Pod.Namespace {
					names = append(names, service.Name)
				}
			}
		}
		for _, slice := range s.seen.Endpoints.Items {
			for _, endpoint := range slice {
				if endpoint.Port == s.policy.Port && endpoint.Service != "" && s.isOwn(endpoint) {
					names = append(names, endpoint.Service)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *step) findTarget(name string) *target {
	t := &target{name: types.NamespacedName{Namespace: s.policy.Pod.Namespace, Name: name}}
	for _, service := range s.seen.Services.Items {
		if service.Name == name {
			t.service = service
		}
	}
	s.eachEntry(func(entry *webhooks.Entry) {
		if entry.Service == t.name {
			t.entries = append(t.entries, *entry)
		}
	})
	called := t.calledPorts()
	for _, slice := range s.seen.Endpoints.Items {
		if len(slice) == 0 || slice[0].Service != name {
			continue
		}
		for _, endpoint := range slice {
			switch {
			case s.isOwn(endpoint):
				t.own = append(t.own, endpoint)
			case endpoint.Port == 0: // No proxy routes to it.
			case len(called) == 0 || slices.Contains(called, endpoint.PortName):
				t.peers = append(t.peers, endpoint)
			default:
				t.bystanders = append(t.bystanders, endpoint)
			}
		}
	}
	return t
}

// calledPorts names the Service's ports that entries call.
func (t *target) calledPorts() (names []string) {
	if !t.exists() {
		return nil
	}
	for _, entry := range t.entries {
		if port, fault := webhooks.ResolvePort(t.service.Service, entry.Port); fault == nil {
			names = append(names, port.Name)
		}
	}
	return names
}

func (s *step) eachEntry(visit func(entry *webhooks.Entry)) {
	for _, source := range s.seen.Sources {
		for _, entries := range source.Items {
			for i := range entries {
				visit(&entries[i])
			}
		}
	}
}

// isOwn prefers the uid: a StatefulSet's pod has the name of the one before it.
func (s *step) isOwn(endpoint webhooks.Endpoint) bool {
	pod, _ := s.seen.pod()
	uid := s.policy.PodUID
	if uid == "" {
		uid = pod.UID
	}
	switch {
	case endpoint.Pod == "":
		return slices.Contains(pod.IPs, endpoint.IP)
	case endpoint.PodUID != "" && uid != "":
		return endpoint.PodUID == uid
	}
	return endpoint.Pod == s.policy.Pod.Name
}

func (s *step) namespace() webhooks.Namespace {
	namespace := webhooks.Namespace{Name: s.policy.Pod.Namespace}
	if len(s.seen.Namespace.Items) > 0 {
		namespace.Labels = s.seen.Namespace.Items[0]
	}
	return namespace
}
