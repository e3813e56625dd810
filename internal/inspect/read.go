package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxStrangers bounds the search for the pod that a selector was meant for.
const maxStrangers = 500

var deployments = kube.Resource{Group: "apps", Version: "v1", Plural: "deployments"}

// read fills in the objects: entries, CRDs, namespaces, Services and pods.
func (in *Inspector) read(ctx context.Context, o *observation) {
	var all []entry
	var aggregated sets.Set[schema.GroupVersion]
	together(func() { all = in.readConfigurations(ctx, o) }, func() { aggregated = in.listAggregated(ctx) })
	if slices.ContainsFunc(o.unread, func(f *diagnosis.Finding) bool { return f.Reason == diagnosis.APIUnavailable }) {
		o.unread = o.unread[:1]
		return
	}
	in.readCRDsFor(ctx, o, all)
	conversions, custom := in.knownCRDs()
	all, o.resources = append(all, conversions...), append(builtins(), custom...)
	o.resources = slices.DeleteFunc(o.resources, func(r resource) bool { return aggregated.Has(r.GroupVersion()) })

	wanted := in.selection(ctx, o, all)
	for _, e := range all {
		if wanted(e) {
			o.entries = append(o.entries, e)
		} else {
			o.others = append(o.others, e)
		}
	}
	together(func() { in.readNamespaces(ctx, o) }, func() { in.readBackends(ctx, o) })
}

func (in *Inspector) readConfigurations(ctx context.Context, o *observation) []entry {
	isExact := func(policy *admissionregistrationv1.MatchPolicyType) bool {
		return ptr.Deref(policy, "") == admissionregistrationv1.Exact
	}
	var mutating, validating observation
	together(func() {
		readConfigurationsOf(ctx, in, &mutating, kube.MutatingConfigurations, mutatingTarget,
			func(config *admissionregistrationv1.MutatingWebhookConfiguration) string {
				for i, e := range webhooks.FromMutating(config) {
					mutating.entries = append(mutating.entries, entry{e, isExact(config.Webhooks[i].MatchPolicy)})
				}
				return config.Name
			})
	}, func() {
		readConfigurationsOf(ctx, in, &validating, kube.ValidatingConfigurations, validatingTarget,
			func(config *admissionregistrationv1.ValidatingWebhookConfiguration) string {
				for i, e := range webhooks.FromValidating(config) {
					validating.entries = append(validating.entries, entry{e, isExact(config.Webhooks[i].MatchPolicy)})
				}
				return config.Name
			})
	})
	o.unread, o.missing = slices.Concat(mutating.unread, validating.unread), mutating.missing || validating.missing
	return append(mutating.entries, validating.entries...)
}

// readConfigurationsOf lists one kind. A target that names one object needs only that.
func readConfigurationsOf[W any](ctx context.Context, in *Inspector, o *observation, resource kube.Resource, kind targetKind, keep func(*W) (name string)) {
	target, query, found := in.options.Target, kube.Query{Resource: resource}, false
	_, err := kube.List(ctx, in.kube, query, func(config *W) { found = keep(config) == target.name || found })
	verb := kube.VerbList
	if apierrors.IsForbidden(err) && target.isConfiguration() {
		if target.kind != kind {
			return
		}
		query.Name, verb = target.name, kube.VerbGet
		var config *W
		if config, err = kube.Get[W](ctx, in.kube, query); err == nil {
			found = keep(config) == target.name
		}
	}
	if err != nil && (query.Name == "" || !apierrors.IsNotFound(err)) {
		o.unread = append(o.unread, kube.Explain(err, query, verb))
	} else if target.kind == kind && !found {
		o.missing = true
	}
}

func (in *Inspector) readCRDsFor(ctx context.Context, o *observation, all []entry) {
	target := in.options.Target
	switch {
	case target.kind == crdTarget:
		if fault := in.getCRDs(ctx, []string{target.name}); fault != nil {
			o.unread = append(o.unread, fault)
		} else if _, found := in.crds[target.name]; !found {
			o.missing = true
		}
	case target.isConfiguration():
		// Here CRDs only serve to make probes, so a failure hides no entry.
		groups, names := sets.New[string](), sets.New[string]()
		for _, e := range all {
			if e.Owner != target.name {
				continue
			}
			for _, rule := range e.Rules {
				groups.Insert(rule.APIGroups...)
				names.Insert(crdNames(rule)...)
			}
		}
		inGroups := func(name string) bool {
			_, group, _ := strings.Cut(name, ".")
			return groups.HasAny(group, "*")
		}
		if in.readCRDs(ctx, inGroups) != nil {
			_ = in.getCRDs(ctx, sets.List(names)[:min(len(names), maxSingleGets)])
		}
	default:
		if fault := in.readCRDs(ctx, func(string) bool { return true }); fault != nil {
			o.unread = append(o.unread, fault)
		}
	}
}

func crdNames(rule admissionregistrationv1.RuleWithOperations) (names []string) {
	for _, group := range rule.APIGroups {
		for _, plural := range rule.Resources {
			if name := plural + "." + group; strings.Contains(group, ".") && !strings.ContainsAny(name, "*/") {
				names = append(names, name)
			}
		}
	}
	return names
}

// selection returns the test for whether an entry is the target's.
func (in *Inspector) selection(ctx context.Context, o *observation, all []entry) func(entry) bool {
	target := in.options.Target
	named := types.NamespacedName{Namespace: in.options.Namespace, Name: target.name}
	switch target.kind {
	case mutatingTarget:
		return func(e entry) bool { return e.Kind == webhooks.Mutating && e.Owner == target.name }
	case validatingTarget:
		return func(e entry) bool { return e.Kind == webhooks.Validating && e.Owner == target.name }
	case crdTarget:
		return func(e entry) bool {
			return e.Kind == webhooks.Conversion && e.Owner == target.name || e.guards(in.crds[target.name].resources)
		}
	case serviceTarget:
		calls := func(e entry) bool { return e.Service == named }
		if !slices.ContainsFunc(all, calls) {
			_, err := in.typed.CoreV1().Services(named.Namespace).Get(ctx, named.Name, metav1.GetOptions{})
			o.missing = apierrors.IsNotFound(err)
		}
		return calls
	case deploymentTarget:
		services := in.readDeploymentServices(ctx, o, named, all)
		return func(e entry) bool { return e.Service.Namespace == named.Namespace && services.Has(e.Service.Name) }
	default:
		return func(entry) bool { return true }
	}
}

func (in *Inspector) readDeploymentServices(ctx context.Context, o *observation, name types.NamespacedName, all []entry) sets.Set[string] {
	var (
		deployment       *appsv1.Deployment
		neighbours       []appsv1.Deployment
		services         *corev1.ServiceList
		err, servicesErr error
	)
	together(
		func() {
			deployment, err = in.typed.AppsV1().Deployments(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		},
		func() { neighbours, _ = in.listDeployments(ctx, name.Namespace) }, // They only refine a guess.
		func() {
			services, servicesErr = in.typed.CoreV1().Services(name.Namespace).List(ctx, metav1.ListOptions{})
		},
	)
	if o.missing = apierrors.IsNotFound(err); err != nil {
		if !o.missing {
			o.unread = append(o.unread, kube.Explain(err, kube.Query{Resource: deployments, Namespace: name.Namespace, Name: name.Name}, kube.VerbGet))
		}
		return nil
	}
	o.deployments = append(o.deployments, *deployment)
	if servicesErr != nil {
		o.unread = append(o.unread, kube.Explain(servicesErr, kube.Query{Resource: kube.Services, Namespace: name.Namespace}, kube.VerbList))
		return nil
	}
	found, guessed := servicesOf(deployment, neighbours, services.Items, all)
	o.guessed = guessed
	return found
}

// servicesOf returns the Services that select the Deployment's pods. If no
// entry calls those, it returns the called ones that were probably meant for
// it, so that a mistake in a selector or a name gets its diagnosis.
func servicesOf(deployment *appsv1.Deployment, neighbours []appsv1.Deployment, services []corev1.Service, all []entry) (names sets.Set[string], guessed bool) {
	called, existing, selecting, meant := sets.New[string](), sets.New[string](), sets.New[string](), sets.New[string]()
	for _, e := range all {
		if e.Service.Namespace == deployment.Namespace {
			called.Insert(e.Service.Name)
		}
	}
	for _, service := range services {
		existing.Insert(service.Name)
		template := deployment.Spec.Template
		if selects(&service, template.Labels) {
			selecting.Insert(service.Name)
		} else if likeness(&service, template.Labels, template.Spec) > 0 && len(makersOf(&service, neighbours)) == 0 {
			meant.Insert(service.Name)
		}
	}
	if found := called.Intersection(selecting); found.Len() > 0 {
		return found, false
	}
	names = called.Intersection(meant).Union(called.Difference(existing))
	return names, names.Len() > 0
}

func selects(service *corev1.Service, podLabels labels.Set) bool {
	return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(podLabels)
}

func makersOf(service *corev1.Service, candidates []appsv1.Deployment) []appsv1.Deployment {
	return slices.DeleteFunc(slices.Clone(candidates), func(d appsv1.Deployment) bool { return !selects(service, d.Spec.Template.Labels) })
}

// likeness counts the labels and ports that a Service and a pod have in common.
func likeness(service *corev1.Service, podLabels labels.Set, pod corev1.PodSpec) (score int) {
	for key, value := range service.Spec.Selector {
		if podLabels.Has(key) && podLabels[key] == value {
			score++
		}
	}
	for _, declared := range declaredPorts(pod) {
		for _, port := range service.Spec.Ports {
			if target := port.TargetPort.String(); target == declared.Name || target == fmt.Sprint(declared.ContainerPort) {
				score++
			}
		}
	}
	return score
}

func declaredPorts(pod corev1.PodSpec) (ports []corev1.ContainerPort) {
	for _, container := range pod.Containers {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func (in *Inspector) readNamespaces(ctx context.Context, o *observation) {
	o.namespaces = map[string]labels.Set{}
	client := in.metadata.Resource(groupVersionResource(kube.Namespaces))
	if list, err := client.List(ctx, metav1.ListOptions{}); err == nil {
		for _, namespace := range list.Items {
			if namespace.DeletionTimestamp == nil {
				o.namespaces[namespace.Name] = namespace.Labels
			}
		}
		return
	}
	names := sets.New(in.options.Namespace)
	for _, e := range o.entries {
		names.Insert(e.Service.Namespace)
	}
	for name := range names.Delete("") {
		if namespace, err := client.Get(ctx, name, metav1.GetOptions{}); err == nil {
			o.namespaces[name] = namespace.Labels
		} else if !apierrors.IsNotFound(err) {
			o.namespaces[name] = nil
		}
	}
}

func (in *Inspector) readBackends(ctx context.Context, o *observation) {
	o.backends = map[types.NamespacedName]*backend{}
	deploymentsIn := map[string]func() ([]appsv1.Deployment, *diagnosis.Finding){}
	var names []types.NamespacedName
	for _, e := range o.entries {
		if e.URL != "" || o.backends[e.Service] != nil {
			continue
		}
		names, o.backends[e.Service] = append(names, e.Service), &backend{troubles: map[string]trouble{}}
		if deploymentsIn[e.Service.Namespace] == nil {
			deploymentsIn[e.Service.Namespace] = sync.OnceValues(func() ([]appsv1.Deployment, *diagnosis.Finding) {
				return in.listDeployments(ctx, e.Service.Namespace)
			})
		}
	}
	inParallel(names, func(name types.NamespacedName) {
		b := o.backends[name]
		var nearby []appsv1.Deployment
		together(func() { in.readBackend(ctx, name, b) }, func() { nearby, b.unlisted = deploymentsIn[name.Namespace]() })
		if b.service != nil {
			b.deployments = makersOf(b.service, nearby)
		}
	})
}

func (in *Inspector) listDeployments(ctx context.Context, namespace string) ([]appsv1.Deployment, *diagnosis.Finding) {
	list, err := in.typed.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.Explain(err, kube.Query{Resource: deployments, Namespace: namespace}, kube.VerbList)
	}
	return list.Items, nil
}

func (in *Inspector) readBackend(ctx context.Context, name types.NamespacedName, b *backend) {
	service, err := in.typed.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			b.unread = kube.Explain(err, kube.Query{Resource: kube.Services, Namespace: name.Namespace, Name: name.Name}, kube.VerbGet)
		}
		return
	}
	b.service = service
	together(func() { in.readEndpoints(ctx, name, b) }, func() { in.readPods(ctx, b) })
}

func (in *Inspector) readEndpoints(ctx context.Context, name types.NamespacedName, b *backend) {
	ofService := metav1.ListOptions{LabelSelector: labels.Set{discoveryv1.LabelServiceName: name.Name}.String()}
	if list, err := in.typed.DiscoveryV1().EndpointSlices(name.Namespace).List(ctx, ofService); err != nil {
		b.unread = kube.Explain(err, kube.Query{Resource: kube.EndpointSlices, Namespace: name.Namespace}, kube.VerbList)
	} else {
		for _, slice := range list.Items {
			b.endpoints = append(b.endpoints, webhooks.FromSlice(&slice)...)
		}
		slices.SortStableFunc(b.endpoints, func(x, y webhooks.Endpoint) int { return strings.Compare(x.String(), y.String()) })
	}
}

func (in *Inspector) readPods(ctx context.Context, b *backend) {
	service := b.service
	if len(service.Spec.Selector) == 0 {
		return
	}
	// Pods only add detail to a diagnosis, so a failure to list them is let pass.
	pods := in.typed.CoreV1().Pods(service.Namespace)
	selected, err := pods.List(ctx, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()})
	if err != nil {
		return
	}
	if b.pods = selected.Items; len(b.pods) == 0 {
		if nearby, err := pods.List(ctx, metav1.ListOptions{Limit: maxStrangers}); err == nil {
			b.strangers = nearby.Items
		}
	}
}

// Names lists the namespaces, or the objects of a kind of target, for shell completion.
func (in *Inspector) Names(ctx context.Context, spelling string) (names []string) {
	kind, _ := parseKind(spelling)
	resource, known := map[targetKind]kube.Resource{
		deploymentTarget: deployments, serviceTarget: kube.Services, crdTarget: kube.CRDs,
		mutatingTarget: kube.MutatingConfigurations, validatingTarget: kube.ValidatingConfigurations,
	}[kind]
	if spelling == "namespace" {
		resource = kube.Namespaces
	} else if !known {
		return nil
	}
	namespace := ""
	if kind == deploymentTarget || kind == serviceTarget {
		namespace = in.options.Namespace
	}
	list, err := in.metadata.Resource(groupVersionResource(resource)).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		names = append(names, inert(item.Name))
	}
	return names
}
