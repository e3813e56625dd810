package envtest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	sliceController = "endpointslice-controller.k8s.io"
	sliceWorkers    = 8
)

// portTranslator returns the port on which a pod really listens for one that it declares.
type portTranslator func(pod *corev1.Pod, declared int32) int32

func (e *Environment) startEndpointSliceController() error {
	namespaces := workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](5*time.Millisecond, time.Second))
	context.AfterFunc(e.tasks.ctx, namespaces.ShutDown)
	for range sliceWorkers {
		e.tasks.start(func() {
			for {
				namespace, stopped := namespaces.Get()
				if stopped {
					return
				}
				if err := e.syncSlices(e.tasks.ctx, namespace); err != nil {
					log.V(1).Info("Retrying EndpointSlices", "namespace", namespace, "error", err)
					namespaces.AddRateLimited(namespace)
				} else {
					namespaces.Forget(namespace)
				}
				namespaces.Done(namespace)
			}
		})
	}
	enqueue := func(changed client.Object, _ bool) { namespaces.Add(changed.GetNamespace()) }
	return errors.Join(
		onChange(e.informers.Core().V1().Pods().Informer(), enqueue),
		onChange(e.informers.Core().V1().Services().Informer(), enqueue),
		onChange(e.informers.Discovery().V1().EndpointSlices().Informer(), enqueue),
	)
}

func (e *Environment) syncSlices(ctx context.Context, namespace string) error {
	// Listers fail only on a bad selector.
	services, _ := e.informers.Core().V1().Services().Lister().Services(namespace).List(labels.Everything())
	pods, _ := e.informers.Core().V1().Pods().Lister().Pods(namespace).List(labels.Everything())
	unwanted := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range e.managedSlices(namespace) {
		unwanted[slice.Name] = slice
	}

	api := e.clientset.DiscoveryV1().EndpointSlices(namespace)
	var errs []error
	for _, service := range services {
		for _, want := range slicesFor(service, pods, e.network.listeningPort) {
			have, exists := unwanted[want.Name]
			delete(unwanted, want.Name)
			var err error
			if !exists {
				_, err = api.Create(ctx, want, metav1.CreateOptions{})
			} else if !sameSlice(have, want) {
				want.ResourceVersion = have.ResourceVersion
				_, err = api.Update(ctx, want, metav1.UpdateOptions{})
			}
			// These two mean that the cache is behind, and its catching up brings another sync.
			if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) {
				errs = append(errs, err)
			}
		}
	}
	for name := range unwanted {
		errs = append(errs, client.IgnoreNotFound(api.Delete(ctx, name, metav1.DeleteOptions{})))
	}
	return errors.Join(errs...)
}

func (e *Environment) managedSlices(namespace string) []*discoveryv1.EndpointSlice {
	managed, _ := e.informers.Discovery().V1().EndpointSlices().Lister().EndpointSlices(namespace).
		List(labels.SelectorFromSet(labels.Set{discoveryv1.LabelManagedBy: sliceController}))
	return managed
}

func sameSlice(a, b *discoveryv1.EndpointSlice) bool {
	same := equality.Semantic.DeepEqual
	return same(a.Endpoints, b.Endpoints) && same(a.Ports, b.Ports) && same(a.Labels, b.Labels) && same(a.OwnerReferences, b.OwnerReferences)
}

// slicesFor gives each pod a slice of its own, as upstream does for pods whose
// ports differ, and a Service without pods an empty one.
func slicesFor(service *corev1.Service, pods []*corev1.Pod, translate portTranslator) []*discoveryv1.EndpointSlice {
	if len(service.Spec.Selector) == 0 || service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	selector := labels.SelectorFromSet(service.Spec.Selector)
	var wanted []*discoveryv1.EndpointSlice
	for _, pod := range pods {
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if finished || pod.Status.PodIP == "" || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		slice := emptySlice(service, string(pod.UID))
		slice.Endpoints = []discoveryv1.Endpoint{endpointFor(service, pod)}
		for _, port := range service.Spec.Ports {
			if target, found := targetPort(port, pod); found {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{
					Name: &port.Name, Protocol: &port.Protocol, AppProtocol: port.AppProtocol, Port: ptr.To(translate(pod, target)),
				})
			}
		}
		wanted = append(wanted, slice)
	}
	if len(wanted) == 0 {
		wanted = append(wanted, emptySlice(service, "empty"))
	}
	return wanted
}

func emptySlice(service *corev1.Service, suffix string) *discoveryv1.EndpointSlice {
	sliceLabels := labels.Set{}
	maps.Copy(sliceLabels, service.Labels)
	sliceLabels[discoveryv1.LabelServiceName], sliceLabels[discoveryv1.LabelManagedBy] = service.Name, sliceController
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		sliceLabels[corev1.IsHeadlessService] = ""
	}
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: service.Name + "-" + suffix, Labels: sliceLabels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(service, corev1.SchemeGroupVersion.WithKind("Service"))},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
}

func endpointFor(service *corev1.Service, pod *corev1.Pod) discoveryv1.Endpoint {
	serving, terminating := hasReadyCondition(pod), pod.DeletionTimestamp != nil
	ready := service.Spec.PublishNotReadyAddresses || serving && !terminating
	endpoint := discoveryv1.Endpoint{
		Addresses:  []string{pod.Status.PodIP},
		Conditions: discoveryv1.EndpointConditions{Ready: &ready, Serving: &serving, Terminating: &terminating},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
	}
	if pod.Spec.NodeName != "" {
		endpoint.NodeName = &pod.Spec.NodeName
	}
	return endpoint
}

func targetPort(port corev1.ServicePort, pod *corev1.Pod) (number int32, found bool) {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal, true
	}
	for _, container := range pod.Spec.Containers {
		for _, declared := range container.Ports {
			if declared.Name == port.TargetPort.StrVal && declared.Protocol == port.Protocol {
				return declared.ContainerPort, true
			}
		}
	}
	return 0, false
}

func hasReadyCondition(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
