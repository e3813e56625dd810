package inspect

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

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
