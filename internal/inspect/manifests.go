package inspect

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

func (in *Inspector) sendManifests(ctx context.Context, o *observation) {
	var creates, named []*dryRun
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for _, object := range in.options.Manifests {
		r, fault := in.resourceOf(ctx, o, served, object)
		if fault != nil {
			o.unplaced = append(o.unplaced, fault)
			continue
		}
		d := &dryRun{request: request{resource: r, operation: create, name: object.GetName(), labels: object.GetLabels()}, body: marshal(object.Object), manifest: true}
		if d.name == "" {
			d.name = object.GetGenerateName()
		} else {
			named = append(named, d)
		}
		if d.namespace = object.GetNamespace(); !r.namespaced {
			d.namespace = ""
		} else if d.namespace == "" {
			d.namespace = in.options.Namespace
		}
		creates = append(creates, d)
	}
	in.sendAll(ctx, creates)
	// Applying an object that exists is an update, which other entries may cover.
	mayExist := slices.DeleteFunc(named, func(d *dryRun) bool { return !refused(d.err) })
	updates := make([]*dryRun, len(mayExist))
	for i, d := range mayExist {
		again := *d
		again.operation, updates[i] = update, &again
	}
	in.sendAll(ctx, updates)
	runs := creates
	for i, d := range mayExist {
		if existed(d.err, updates[i].err) {
			// The update alone now speaks for the manifest.
			d.manifest, runs = false, append(runs, updates[i])
		}
	}
	for _, d := range runs {
		o.dryRuns = append(o.dryRuns, *d)
	}
}

// refused reports a ruling against a write. For a create, most come before
// the API server looks whether the object exists.
func refused(err error) bool {
	return err != nil && !callFailed(err) && !timedOut(err) && !unserved(err)
}

// existed relies on a patch ending before admission if there is no object.
func existed(createErr, updateErr error) bool {
	return apierrors.IsAlreadyExists(createErr) && !fromWebhook(createErr) ||
		admitted(updateErr) || fromWebhook(updateErr) || failedValidation(updateErr) || timedOut(updateErr)
}

func (in *Inspector) resourceOf(ctx context.Context, o *observation, served map[schema.GroupVersion][]metav1.APIResource, object *unstructured.Unstructured) (resource, *diagnosis.Finding) {
	kind := object.GroupVersionKind()
	for _, r := range o.resources {
		if r.GroupVersion().WithKind(r.kind) == kind {
			return r, nil
		}
	}
	if _, asked := served[kind.GroupVersion()]; !asked {
		var list metav1.APIResourceList
		err := in.rest.Get().AbsPath(apiPath(kind.GroupVersion())).Do(ctx).Into(&list)
		// Asked second, so that an API which is registered in between cannot slip through.
		if fault := in.refuseAggregated(ctx, kind.GroupVersion()); fault != nil {
			return resource{}, fault
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return resource{}, kube.Explain(err, kube.Query{Resource: kube.Resource{Plural: apiPath(kind.GroupVersion())}}, kube.VerbGet)
		}
		served[kind.GroupVersion()] = list.APIResources
	}
	for _, r := range served[kind.GroupVersion()] {
		if r.Kind == kind.Kind && slices.Contains(r.Verbs, "create") && !strings.Contains(r.Name, "/") {
			return resource{GroupVersionResource: kind.GroupVersion().WithResource(r.Name), kind: r.Kind, namespaced: r.Namespaced}, nil
		}
	}
	return resource{}, &diagnosis.Finding{
		Reason:   diagnosis.TargetMissing,
		Cause:    "the API server does not serve the kind of a manifest",
		Evidence: (&meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}}).Error(),
		Fix:      "install the CRD, or correct apiVersion and kind",
	}
}
