package inspect

import (
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/webhookready/webhookready/internal/webhooks"
)

const (
	create = admissionregistrationv1.Create
	update = admissionregistrationv1.Update
)

// request is a write as admission sees it.
type request struct {
	resource  resource
	operation admissionregistrationv1.OperationType
	// namespace is empty for a cluster-scoped resource, name for a made-up object.
	namespace, name string
	labels          labels.Set
}

// covers evaluates the entry's rules.
func (e entry) covers(r resource, operation admissionregistrationv1.OperationType) bool {
	if e.Kind == webhooks.Conversion {
		return r.crd == e.Owner && r.converted
	}
	if r.Group == admissionregistrationv1.GroupName {
		return false // The API server never shows these to webhooks.
	}
	otherScope := admissionregistrationv1.NamespacedScope
	if r.namespaced {
		otherScope = admissionregistrationv1.ClusterScope
	}
	return slices.ContainsFunc(e.Rules, func(rule admissionregistrationv1.RuleWithOperations) bool {
		equivalent := !e.exact && slices.ContainsFunc(r.versions, func(version string) bool { return slices.Contains(rule.APIVersions, version) })
		return lists(rule.Operations, operation) && lists(rule.APIGroups, r.Group) &&
			(equivalent || lists(rule.APIVersions, r.Version)) &&
			(lists(rule.Resources, r.Resource) || slices.Contains(rule.Resources, "*/*") || slices.Contains(rule.Resources, r.Resource+"/*")) &&
			(rule.Scope == nil || *rule.Scope != otherScope)
	})
}

func lists[S ~string](list []S, item S) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
}

// guards reports whether the entry's rules name the group of these resources and cover writing one.
func (e entry) guards(resources []resource) bool {
	return slices.ContainsFunc(resources, func(r resource) bool {
		named := slices.ContainsFunc(e.Rules, func(rule admissionregistrationv1.RuleWithOperations) bool {
			return slices.Contains(rule.APIGroups, r.Group)
		})
		return named && (e.covers(r, create) || e.covers(r, update))
	})
}

var everyWrite = []admissionregistrationv1.RuleWithOperations{{
	Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.OperationAll},
	Rule:       admissionregistrationv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*"}},
}}

// match says whether the API server calls the entry for the request.
func (o *observation) match(e entry, r request) webhooks.Match {
	if !e.covers(r.resource, r.operation) {
		return webhooks.Never
	}
	// Parsing selectors for every pair of entry and dry run is slow, and most pairs end here.
	if e.ObjectSelector != nil && labels.Conflicts(e.ObjectSelector.MatchLabels, r.labels) {
		return webhooks.Never
	}
	// Entry.Matches knows only core resources, so it is left the selectors alone.
	selectors, namespace := e.Entry, o.namespace(r.namespace)
	selectors.Rules = everyWrite
	if r.resource.Group == corev1.GroupName && r.resource.Resource == "namespaces" {
		namespace.Labels = labels.Merge(r.labels, labels.Set{corev1.LabelMetadataName: r.objectName()})
	} else if !r.resource.namespaced {
		selectors.NamespaceSelector = nil
	}
	return selectors.Matches(webhooks.Request{Operation: r.operation, Namespace: namespace, Labels: []labels.Set{r.labels}})
}

func (r request) madeUp() bool { return r.name == "" }

func (r request) objectName() string {
	if r.madeUp() {
		return probeName
	}
	return r.name
}
