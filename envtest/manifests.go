package envtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/webhookready/webhookready/internal/manifest"
)

// Manifests are the objects that deploy one operator. Built-in kinds have their
// Go types, so a test can edit or drop them before it installs them.
type Manifests []client.Object

// ReadManifests reads YAML or JSON files, and the *.yaml, *.yml and *.json files
// directly inside directories. It renders nothing: give it the output of
// kustomize build or helm template.
func ReadManifests(paths ...string) (Manifests, error) {
	var manifests Manifests
	for _, path := range paths {
		files, err := manifest.Files(path)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			objects, err := readManifestFile(file)
			if err != nil {
				return nil, fmt.Errorf("reading %s: %w", file, err)
			}
			manifests = append(manifests, objects...)
		}
	}
	if len(manifests) == 0 {
		return nil, fmt.Errorf("there are no objects in %q", paths)
	}
	return manifests, nil
}

func readManifestFile(file string) (Manifests, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(bytes.TrimPrefix(content, []byte("\uFEFF")))))
	var manifests Manifests
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return manifests, nil
		}
		var objects Manifests
		if err == nil {
			objects, err = decodeDocument(document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		manifests = append(manifests, objects...)
	}
}

func decodeDocument(document []byte) (Manifests, error) {
	asJSON, err := yaml.YAMLToJSON(document)
	if err != nil || string(asJSON) == "null" { // Nothing but comments.
		return nil, err
	}
	generic := &unstructured.Unstructured{}
	if err := generic.UnmarshalJSON(asJSON); err != nil {
		// The decoder's own error quotes the document, which may be a Secret.
		return nil, errors.New("not a Kubernetes object with apiVersion and kind; render templates and kustomizations first")
	}
	var objects Manifests
	collect := func(item runtime.Object) error {
		object, err := typed(item.(*unstructured.Unstructured))
		objects = append(objects, object)
		return err
	}
	if generic.IsList() {
		err = generic.EachListItem(collect)
	} else {
		err = collect(generic)
	}
	return objects, err
}

func typed(generic *unstructured.Unstructured) (client.Object, error) {
	if generic.GetKind() == "Kustomization" {
		return nil, errors.New("a kustomization is not a manifest; read the output of kustomize build")
	}
	blank, _ := builtinScheme().New(generic.GroupVersionKind())
	object, builtin := blank.(client.Object)
	if !builtin {
		return generic, nil
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(generic.Object, object, true); err != nil {
		return nil, fmt.Errorf("%s %s: %w", generic.GetKind(), generic.GetName(), err)
	}
	return object, nil
}

// In returns a copy of the operator that lives in namespace and disturbs no
// other copy. Its webhook entries and policy bindings see only that namespace,
// which does not hold back cluster-scoped resources. Its cluster roles,
// validating admission policies, their bindings and its webhook configurations
// have "-" and the namespace appended to their names. CEL is not rewritten.
// CRDs are shared, and so their conversion stays with the original.
func (m Manifests) In(namespace string) Manifests {
	move := relocation{from: m.namespace(), to: namespace, clusterRoles: map[string]bool{}, policies: map[string]bool{}}
	for _, object := range m {
		switch object.(type) {
		case *rbacv1.ClusterRole:
			move.clusterRoles[object.GetName()] = true
		case *admissionregistrationv1.ValidatingAdmissionPolicy:
			move.policies[object.GetName()] = true
		}
	}
	copied := m.deepCopy()
	for _, object := range copied {
		move.apply(object)
	}
	return copied
}

func (m Manifests) deepCopy() Manifests {
	copied := make(Manifests, len(m))
	for i, object := range m {
		copied[i] = object.DeepCopyObject().(client.Object)
	}
	return copied
}

func (m Manifests) deployment() *appsv1.Deployment {
	for _, object := range m {
		if deployment, ok := object.(*appsv1.Deployment); ok {
			return deployment
		}
	}
	return nil
}

func (m Manifests) namespace() string {
	if deployment := m.deployment(); deployment != nil && deployment.Namespace != "" {
		return deployment.Namespace
	}
	return metav1.NamespaceDefault
}

type relocation struct {
	from, to               string
	clusterRoles, policies map[string]bool
}

func (r relocation) apply(object client.Object) {
	if object.GetNamespace() == r.from {
		object.SetNamespace(r.to)
	}
	switch object := object.(type) {
	case *corev1.Namespace:
		r.move(&object.Name)
	case *appsv1.Deployment:
		r.move(&object.Namespace)
	case *rbacv1.ClusterRole:
		r.rename(&object.Name)
	case *rbacv1.ClusterRoleBinding:
		r.rename(&object.Name)
		r.rebind(&object.RoleRef, object.Subjects)
	case *rbacv1.RoleBinding:
		r.rebind(&object.RoleRef, object.Subjects)
	case *admissionregistrationv1.ValidatingAdmissionPolicy:
		r.rename(&object.Name)
	case *admissionregistrationv1.ValidatingAdmissionPolicyBinding:
		r.rename(&object.Name)
		r.rebindPolicy(&object.Spec)
	case *admissionregistrationv1.MutatingWebhookConfiguration:
		r.rename(&object.Name)
		for i := range object.Webhooks {
			r.confine(object.Webhooks[i].ClientConfig.Service, &object.Webhooks[i].NamespaceSelector)
		}
	case *admissionregistrationv1.ValidatingWebhookConfiguration:
		r.rename(&object.Name)
		for i := range object.Webhooks {
			r.confine(object.Webhooks[i].ClientConfig.Service, &object.Webhooks[i].NamespaceSelector)
		}
	}
}

func (r relocation) move(namespace *string) {
	if *namespace == r.from || *namespace == "" {
		*namespace = r.to
	}
}

func (r relocation) rename(name *string) { *name += "-" + r.to }

func (r relocation) rebind(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	if role.Kind == "ClusterRole" && r.clusterRoles[role.Name] {
		r.rename(&role.Name)
	}
	for i := range subjects {
		if subjects[i].Kind == rbacv1.ServiceAccountKind {
			r.move(&subjects[i].Namespace)
		}
	}
}

func (r relocation) rebindPolicy(binding *admissionregistrationv1.ValidatingAdmissionPolicyBindingSpec) {
	if r.policies[binding.PolicyName] {
		r.rename(&binding.PolicyName)
	}
	// An empty one means the namespace of the request.
	if params := binding.ParamRef; params != nil && params.Namespace == r.from {
		params.Namespace = r.to
	}
	if binding.MatchResources == nil {
		binding.MatchResources = &admissionregistrationv1.MatchResources{}
	}
	r.confine(nil, &binding.MatchResources.NamespaceSelector)
}

func (r relocation) confine(service *admissionregistrationv1.ServiceReference, selector **metav1.LabelSelector) {
	if service != nil {
		r.move(&service.Namespace)
	}
	if *selector == nil {
		*selector = &metav1.LabelSelector{}
	}
	(*selector).MatchExpressions = append((*selector).MatchExpressions, metav1.LabelSelectorRequirement{
		Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: []string{r.to},
	})
}
