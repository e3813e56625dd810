package inspect

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

var apiServices = kube.Resource{Group: "apiregistration.k8s.io", Version: "v1", Plural: "apiservices"}

// wireAPIService is what is decoded of an APIService.
type wireAPIService struct {
	Spec struct {
		Group, Version string
		// Service is nil if the API server itself serves the version.
		Service *struct{ Namespace, Name string }
	}
}

// listAggregated may fail quietly: it only finds the rare CRD whose version an aggregated API has taken over.
func (in *Inspector) listAggregated(ctx context.Context) sets.Set[schema.GroupVersion] {
	versions := sets.New[schema.GroupVersion]()
	_, _ = kube.List(ctx, in.kube, kube.Query{Resource: apiServices}, func(api *wireAPIService) {
		if api.Spec.Service != nil {
			versions.Insert(schema.GroupVersion{Group: api.Spec.Group, Version: api.Spec.Version})
		}
	})
	return versions
}

// refuseAggregated returns nil only if the API server itself serves the
// version, for an aggregated API may ignore dryRun and store the object.
func (in *Inspector) refuseAggregated(ctx context.Context, version schema.GroupVersion) *diagnosis.Finding {
	query := kube.Query{Resource: apiServices, Name: version.Version + "." + version.Group}
	api, err := kube.Get[wireAPIService](ctx, in.kube, query)
	builtin := scheme.Scheme.IsGroupRegistered(version.Group) || version.Group == kube.CRDs.Group || version.Group == apiServices.Group
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err) && builtin:
		return nil
	case err != nil:
		return kube.Explain(err, query, kube.VerbGet)
	case api.Spec.Service == nil:
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ManifestRejected,
		Cause:    fmt.Sprintf("no manifest of %s is sent, since an aggregated API may ignore dryRun and store it", version),
		Evidence: fmt.Sprintf("APIService %s forwards to Service %s/%s", query.Name, api.Spec.Service.Namespace, api.Spec.Service.Name),
		Fix:      "pass a manifest of a built-in kind or a custom resource",
	}
}
