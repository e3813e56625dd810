package inspect

import (
	"context"
	"maps"
	"slices"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxSingleGets is where one list becomes cheaper than a get for each CRD.
const maxSingleGets = 10

// wireCRD is what is decoded of a CustomResourceDefinition.
type wireCRD struct {
	Metadata struct{ Name, ResourceVersion string }
	Spec     struct {
		Group, Scope string
		Names        struct{ Plural, Kind string }
		Versions     []struct {
			Name            string
			Served, Storage bool
			Schema          struct{ OpenAPIV3Schema *valueSchema }
		}
		Conversion struct {
			Webhook *struct {
				ClientConfig   admissionregistrationv1.WebhookClientConfig `json:"clientConfig"`
				ReviewVersions []string                                    `json:"conversionReviewVersions"`
			} `json:"webhook"`
		} `json:"conversion"`
	}
}

// crd is what is kept of one.
type crd struct {
	resourceVersion string
	conversions     []entry
	resources       []resource
}

func (w *wireCRD) digest() crd {
	var slim webhooks.CRD
	slim.Metadata.Name, slim.Spec.Conversion = w.Metadata.Name, w.Spec.Conversion
	digest := crd{resourceVersion: w.Metadata.ResourceVersion}
	for _, conversion := range webhooks.FromCRD(&slim) {
		digest.conversions = append(digest.conversions, entry{Entry: conversion})
	}
	var served []string
	for _, version := range w.Spec.Versions {
		if version.Served {
			served = append(served, version.Name)
		}
	}
	for _, version := range w.Spec.Versions {
		if !version.Served {
			continue
		}
		digest.resources = append(digest.resources, resource{
			GroupVersionResource: schema.GroupVersionResource{Group: w.Spec.Group, Version: version.Name, Resource: w.Spec.Names.Plural},
			kind:                 w.Spec.Names.Kind,
			namespaced:           w.Spec.Scope == "Namespaced",
			sample:               sampleOf(version.Schema.OpenAPIV3Schema),
			crd:                  w.Metadata.Name,
			converted:            !version.Storage,
			versions:             served,
		})
	}
	return digest
}

// readCRDs brings the wanted CRDs up to date. They can run to a megabyte each,
// so it lists their metadata and fetches only those that changed.
func (in *Inspector) readCRDs(ctx context.Context, wanted func(name string) bool) *diagnosis.Finding {
	all := kube.Query{Resource: kube.CRDs}
	listed, err := in.metadata.Resource(groupVersionResource(kube.CRDs)).List(ctx, metav1.ListOptions{})
	if err != nil {
		return kube.Explain(err, all, kube.VerbList)
	}
	current := map[string]crd{}
	var stale []string
	for _, item := range listed.Items {
		if known := in.crds[item.Name]; known.resourceVersion == item.ResourceVersion {
			current[item.Name] = known
		} else if wanted(item.Name) {
			stale = append(stale, item.Name)
		}
	}
	in.crds = current
	if len(stale) <= maxSingleGets && in.getCRDs(ctx, stale) == nil {
		return nil
	}
	if _, err := kube.List(ctx, in.kube, all, func(w *wireCRD) { in.crds[w.Metadata.Name] = w.digest() }); err != nil {
		return kube.Explain(err, all, kube.VerbList)
	}
	return nil
}

func (in *Inspector) getCRDs(ctx context.Context, names []string) (fault *diagnosis.Finding) {
	var lock sync.Mutex
	inParallel(names, func(name string) {
		query := kube.Query{Resource: kube.CRDs, Name: name}
		got, err := kube.Get[wireCRD](ctx, in.kube, query)
		lock.Lock()
		defer lock.Unlock()
		switch {
		case err == nil:
			in.crds[name] = got.digest()
		case apierrors.IsNotFound(err):
			delete(in.crds, name)
		default:
			fault = kube.Explain(err, query, kube.VerbGet)
		}
	})
	return fault
}

func (in *Inspector) knownCRDs() (conversions []entry, resources []resource) {
	for _, name := range slices.Sorted(maps.Keys(in.crds)) {
		conversions = append(conversions, in.crds[name].conversions...)
		resources = append(resources, in.crds[name].resources...)
	}
	return conversions, resources
}

func groupVersionResource(r kube.Resource) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Plural}
}
