package inspect

import (
	"context"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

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
