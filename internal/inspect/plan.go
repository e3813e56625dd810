package inspect

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxProbes bounds the dry runs that are tried for one entry.
const maxProbes = 4

// plan returns the dry runs that could prove an entry, the most promising first.
// An update has no name yet: it stands for an unchanged write of some existing object.
//
// Under failurePolicy Ignore an admitted write proves nothing, so none is made.
func (o *observation) plan(e entry, home string) []request {
	if e.FailOpen || e.IsCanary() {
		return nil
	}
	var probes []request
	for _, r := range o.resources {
		probe := request{resource: r, operation: create, labels: satisfying(e.ObjectSelector)}
		var both []request
		if e.covers(r, create) && o.place(e, &probe, home) {
			both = append(both, probe)
		}
		// The reply to an update holds the object, and Secrets are none of our business.
		if e.covers(r, update) && r.Resource != "secrets" {
			both = append(both, request{resource: r, operation: update})
		}
		if r.crd != "" {
			// A real custom resource is a fairer question for a handler than a made-up one.
			slices.Reverse(both)
		}
		if probes = append(probes, both...); len(probes) >= maxProbes {
			return probes[:maxProbes]
		}
	}
	return probes
}

// place picks a namespace in which the entry is called, the user's own if it can.
func (o *observation) place(e entry, probe *request, home string) bool {
	if !probe.resource.namespaced {
		if probe.resource.kind == "Namespace" {
			probe.labels = labels.Merge(satisfying(e.NamespaceSelector), probe.labels)
		}
		return o.match(e, *probe) != webhooks.Never
	}
	candidates := append([]string{home, metav1.NamespaceDefault, e.Service.Namespace}, slices.Sorted(maps.Keys(o.namespaces))...)
	for _, wanted := range []webhooks.Match{webhooks.Always, webhooks.Maybe} {
		for _, probe.namespace = range candidates {
			if _, exists := o.namespaces[probe.namespace]; exists && o.match(e, *probe) == wanted {
				return true
			}
		}
	}
	return false
}

// satisfying returns labels that the selector matches, unless it contradicts itself.
func satisfying(selector *metav1.LabelSelector) labels.Set {
	set := labels.Set{}
	if selector == nil {
		return set
	}
	for _, requirement := range selector.MatchExpressions {
		if requirement.Operator == metav1.LabelSelectorOpIn && len(requirement.Values) > 0 {
			set[requirement.Key] = requirement.Values[0]
		} else if requirement.Operator == metav1.LabelSelectorOpExists && !set.Has(requirement.Key) {
			set[requirement.Key] = "true"
		}
	}
	maps.Copy(set, selector.MatchLabels)
	return set
}

// body returns the made-up object of a create, or the empty patch of an update.
func (r request) body() []byte {
	if r.operation == update {
		return []byte("{}")
	}
	fields := map[string]json.RawMessage{}
	_ = json.Unmarshal([]byte(r.resource.sample), &fields) // Samples are objects.
	fields["apiVersion"], fields["kind"] = marshal(r.resource.GroupVersion().String()), marshal(r.resource.kind)
	fields["metadata"] = marshal(metav1.ObjectMeta{Name: r.objectName(), Namespace: r.namespace, Labels: r.labels})
	return marshal(fields)
}
