package webhooks

import (
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/webhookready/webhookready/diagnosis"
)

// Match says whether the API server would call an entry for a request.
type Match int

const (
	// Never means that a rule or selector skips the request.
	Never Match = iota
	// Maybe means that it depends on something that could not be read or evaluated.
	Maybe
	// Always means that the entry is called.
	Always
)

// Namespace is what a namespaceSelector looks at.
type Namespace struct {
	Name string
	// Labels is nil where the Namespace could not be read.
	Labels labels.Set
}

// Request is a write to a namespaced object of version v1.
type Request struct {
	// Group is empty for the core API group.
	Group     string
	Resource  corev1.ResourceName
	Operation admissionregistrationv1.OperationType
	Namespace Namespace
	// Labels has the object's labels and, for an update, the old object's: either may match.
	Labels []labels.Set
}

// Matches evaluates the entry's rules and selectors.
func (e Entry) Matches(request Request) Match {
	objects := selector(e.ObjectSelector)
	if !slices.ContainsFunc(e.Rules, request.coveredBy) ||
		!slices.ContainsFunc(request.Labels, func(set labels.Set) bool { return objects.Matches(set) }) {
		return Never
	}
	match := request.Namespace.selectedBy(selector(e.NamespaceSelector))
	if e.Conditional {
		return min(match, Maybe)
	}
	return match
}

func (r Request) coveredBy(rule admissionregistrationv1.RuleWithOperations) bool {
	resource, subResource, isSub := strings.Cut(string(r.Resource), "/")
	spellings := []string{"*/*", resource + "/*", string(r.Resource), "*"}
	if isSub {
		spellings[3] = "*/" + subResource
	}
	return hasAny(rule.Operations, admissionregistrationv1.OperationAll, r.Operation) &&
		hasAny(rule.APIGroups, "*", r.Group) && hasAny(rule.APIVersions, "*", "v1") &&
		hasAny(rule.Resources, spellings...) &&
		(rule.Scope == nil || *rule.Scope != admissionregistrationv1.ClusterScope)
}

func hasAny[S ~string](list []S, wanted ...S) bool {
	return slices.ContainsFunc(list, func(item S) bool { return slices.Contains(wanted, item) })
}

func (n Namespace) selectedBy(namespaces labels.Selector) Match {
	known := n.Labels
	if known == nil {
		known = labels.Set{corev1.LabelMetadataName: n.Name}
	}
	requirements, selectable := namespaces.Requirements()
	if !selectable {
		return Never
	}
	match := Always
	for _, requirement := range requirements {
		if n.Labels == nil && requirement.Key() != corev1.LabelMetadataName {
			match = Maybe
		} else if !requirement.Matches(known) {
			return Never
		}
	}
	return match
}

func selector(from *metav1.LabelSelector) labels.Selector {
	if from == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(from)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// BlocksOwnPods reports an entry that must admit the very pods that serve it.
func (e Entry) BlocksOwnPods(namespace Namespace, podLabels labels.Set) *diagnosis.Finding {
	request := Request{Resource: corev1.ResourcePods, Operation: admissionregistrationv1.Create, Namespace: namespace, Labels: []labels.Set{podLabels}}
	if finding := e.blocks("the pods that serve it, so once none runs, none can be created", request); finding != nil {
		return finding
	}
	request.Resource, request.Operation = "pods/status", admissionregistrationv1.Update
	return e.blocks("the status of the pods that serve it, so once none is Ready, none can become so", request)
}

// BlocksOwnEndpoints reports an entry that must admit the listing of the pods that serve it.
func (e Entry) BlocksOwnEndpoints(namespace Namespace, service *corev1.Service) *diagnosis.Finding {
	const consequence = "the EndpointSlices of its own Service, so once no pod is listed, none can be"
	// The controller copies the Service's labels.
	sliceLabels := labels.Merge(service.Labels, labels.Set{discoveryv1.LabelServiceName: service.Name})
	request := Request{Group: discoveryv1.GroupName, Resource: "endpointslices", Namespace: namespace, Labels: []labels.Set{sliceLabels}}
	for _, request.Operation = range []admissionregistrationv1.OperationType{admissionregistrationv1.Update, admissionregistrationv1.Create} {
		if finding := e.blocks(consequence, request); finding != nil {
			return finding
		}
	}
	return nil
}

func (e Entry) blocks(what string, request Request) *diagnosis.Finding {
	if e.FailOpen || e.Matches(request) != Always {
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.SelfBlockingEntry,
		Cause:    fmt.Sprintf("%s must admit %s", e, what),
		Evidence: fmt.Sprintf("it covers %s of %s in namespace %s with failurePolicy Fail", request.Operation, request.Resource, request.Namespace.Name),
		Fix: fmt.Sprintf("give it the namespaceSelector {matchExpressions: [{key: %s, operator: NotIn, values: [%s]}]}",
			corev1.LabelMetadataName, request.Namespace.Name),
	}
}
