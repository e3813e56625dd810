package readiness

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// observer mirrors the objects that the proof looks at.
type observer struct {
	client  *kube.Client
	pod     types.NamespacedName
	changed func()
	// run starts a mirror.
	run func(func(context.Context))

	ownPod    *kube.Mirror[proof.Pod]
	namespace *kube.Mirror[labels.Set]
	endpoints *kube.Mirror[[]webhooks.Endpoint]
	services  []*kube.Mirror[proof.Service]
	sources   []source
	readsCRDs bool
}

type source struct {
	query  kube.Query
	mirror *kube.Mirror[[]webhooks.Entry]
}

// observe starts the mirrors, which run until ctx ends.
func observe(ctx context.Context, running *sync.WaitGroup, client *kube.Client, pod types.NamespacedName, options Options, changed func()) *observer {
	o := &observer{client: client, pod: pod, changed: changed}
	o.run = func(mirror func(context.Context)) { spawn(running, func() { mirror(ctx) }) }

	o.ownPod = kube.NewPolledMirror(client, kube.Query{Resource: kube.Pods, Namespace: pod.Namespace, Name: pod.Name},
		func(pod *corev1.Pod) (proof.Pod, bool) { return proof.PodOf(pod), true }, changed)
	o.run(o.ownPod.Run)
	o.namespace = kube.NewPolledMirror(client, kube.Query{Resource: kube.Namespaces, Namespace: pod.Namespace, Name: pod.Namespace},
		func(namespace *corev1.Namespace) (labels.Set, bool) { return namespace.Labels, true }, changed)
	o.run(o.namespace.Run)
	o.endpoints = kube.NewMirror(client, kube.Query{Resource: kube.EndpointSlices, Namespace: pod.Namespace},
		func(slice *discoveryv1.EndpointSlice) ([]webhooks.Endpoint, bool) {
			endpoints := webhooks.FromSlice(slice)
			return endpoints, len(endpoints) > 0
		}, changed)
	o.run(o.endpoints.Run)
	for _, name := range namesOrAll(options.Services) {
		mirror := kube.NewMirror(client, kube.Query{Resource: kube.Services, Namespace: pod.Namespace, Name: name},
			func(service *corev1.Service) (proof.Service, bool) { return proof.ServiceOf(service), true }, changed)
		o.services = append(o.services, mirror)
		o.run(mirror.Run)
	}

	mutating, validating := options.MutatingConfigurations, options.ValidatingConfigurations
	if len(mutating)+len(validating) == 0 {
		mutating, validating = namesOrAll(nil), namesOrAll(nil)
	}
	addSources(o, kube.MutatingConfigurations, mutating, webhooks.FromMutating)
	addSources(o, kube.ValidatingConfigurations, validating, webhooks.FromValidating)
	if len(options.CRDs) > 0 || options.ListCRDs {
		o.readCRDs(options.CRDs...)
	}
	return o
}

// namesOrAll returns names for queries, in which the empty one means every object.
func namesOrAll(names []string) []string {
	if len(names) == 0 {
		return []string{""}
	}
	return names
}

func (o *observer) readCRDs(names ...string) {
	if !o.readsCRDs {
		o.readsCRDs = true
		addSources(o, kube.CRDs, namesOrAll(names), webhooks.FromCRD)
	}
}

func addSources[W any, P kube.Object[W]](o *observer, resource kube.Resource, names []string, entriesOf func(*W) []webhooks.Entry) {
	for _, name := range names {
		query := kube.Query{Resource: resource, Name: name}
		mirror := kube.NewMirror[W, []webhooks.Entry, P](o.client, query, func(object *W) ([]webhooks.Entry, bool) {
			entries := mayBeOurs(entriesOf(object), o.pod.Namespace)
			return entries, len(entries) > 0 || name != ""
		}, o.changed)
		o.sources = append(o.sources, source{query, mirror})
		o.run(mirror.Run)
	}
}

// mayBeOurs drops the rest of the cluster's entries, and all of a URL entry but its URL.
func mayBeOurs(entries []webhooks.Entry, namespace string) []webhooks.Entry {
	var kept []webhooks.Entry
	for _, entry := range entries {
		if entry.URL != "" {
			kept = append(kept, webhooks.Entry{URL: entry.URL})
		} else if entry.Service.Namespace == namespace {
			kept = append(kept, entry)
		}
	}
	return kept
}

func (o *observer) fill(seen *proof.Observation) {
	seen.Pod, seen.Namespace, seen.Endpoints = o.ownPod.View(), o.namespace.View(), o.endpoints.View()
	seen.Services.Synced = true
	for _, mirror := range o.services {
		view := mirror.View()
		seen.Services.Items = slices.Concat(seen.Services.Items, view.Items)
		seen.Services.Synced = seen.Services.Synced && view.Synced
		if seen.Services.Fault == nil {
			seen.Services.Fault = view.Fault
		}
	}
	for _, source := range o.sources {
		seen.Sources = append(seen.Sources, proof.Source{Query: source.query, View: source.mirror.View()})
	}
}

// refreshServices makes a Service that is polled show our own write at once.
func (o *observer) refreshServices() {
	for _, mirror := range o.services {
		mirror.Refresh()
	}
}
