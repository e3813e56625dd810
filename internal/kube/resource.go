package kube

import (
	"path"
)

// Resource is a kind of object, as URLs and RBAC name it.
type Resource struct {
	Group, Version, Plural string
}

// The resources that the library reads or writes.
var (
	Events                   = Resource{"", "v1", "events"}
	Namespaces               = Resource{"", "v1", "namespaces"}
	Pods                     = Resource{"", "v1", "pods"}
	Secrets                  = Resource{"", "v1", "secrets"}
	Services                 = Resource{"", "v1", "services"}
	EndpointSlices           = Resource{"discovery.k8s.io", "v1", "endpointslices"}
	MutatingConfigurations   = Resource{"admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations"}
	ValidatingConfigurations = Resource{"admissionregistration.k8s.io", "v1", "validatingwebhookconfigurations"}
	CRDs                     = Resource{"apiextensions.k8s.io", "v1", "customresourcedefinitions"}
)

// pageSize is small for CRDs, whose schemas run to a megabyte each.
func (r Resource) pageSize() int {
	if r == CRDs {
		return 25
	}
	return 250
}

// Query names one object or, without a Name, a collection.
type Query struct {
	Resource        Resource
	Namespace, Name string
}

func (q Query) String() string {
	if q.Name == "" {
		return q.Resource.Plural
	}
	return q.Resource.Plural + "/" + q.Name
}

func (q Query) collectionPath() string {
	root := path.Join("/apis", q.Resource.Group, q.Resource.Version)
	if q.Resource.Group == "" {
		root = path.Join("/api", q.Resource.Version)
	}
	if q.Namespace == "" || q.Resource == Namespaces {
		return path.Join(root, q.Resource.Plural)
	}
	return path.Join(root, "namespaces", q.Namespace, q.Resource.Plural)
}

func (q Query) objectPath() string { return path.Join(q.collectionPath(), q.Name) }
