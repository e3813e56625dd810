package inspect

import (
	"context"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxStrangers bounds the search for the pod that a selector was meant for.
const maxStrangers = 500

func (in *Inspector) readBackends(ctx context.Context, o *observation) {
	o.backends = map[types.NamespacedName]*backend{}
	deploymentsIn := map[string]func() ([]appsv1.Deployment, *diagnosis.Finding){}
	var names []types.NamespacedName
	for _, e := range o.entries {
		if e.URL != "" || o.backends[e.Service] != nil {
			continue
		}
		names, o.backends[e.Service] = append(names, e.Service), &backend{troubles: map[string]trouble{}}
		if deploymentsIn[e.Service.Namespace] == nil {
			deploymentsIn[e.Service.Namespace] = sync.OnceValues(func() ([]appsv1.Deployment, *diagnosis.Finding) {
				return in.listDeployments(ctx, e.Service.Namespace)
			})
		}
	}
	inParallel(names, func(name types.NamespacedName) {
		b := o.backends[name]
		var nearby []appsv1.Deployment
		together(func() { in.readBackend(ctx, name, b) }, func() { nearby, b.unlisted = deploymentsIn[name.Namespace]() })
		if b.service != nil {
			b.deployments = makersOf(b.service, nearby)
		}
	})
}

func (in *Inspector) listDeployments(ctx context.Context, namespace string) ([]appsv1.Deployment, *diagnosis.Finding) {
	list, err := in.typed.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.Explain(err, kube.Query{Resource: deployments, Namespace: namespace}, kube.VerbList)
	}
	return list.Items, nil
}

func (in *Inspector) readBackend(ctx context.Context, name types.NamespacedName, b *backend) {
	service, err := in.typed.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			b.unread = kube.Explain(err, kube.Query{Resource: kube.Services, Namespace: name.Namespace, Name: name.Name}, kube.VerbGet)
		}
		return
	}
	b.service = service
	together(func() { in.readEndpoints(ctx, name, b) }, func() { in.readPods(ctx, b) })
}

func (in *Inspector) readEndpoints(ctx context.Context, name types.NamespacedName, b *backend) {
	ofService := metav1.ListOptions{LabelSelector: labels.Set{discoveryv1.LabelServiceName: name.Name}.String()}
	if list, err := in.typed.DiscoveryV1().EndpointSlices(name.Namespace).List(ctx, ofService); err != nil {
		b.unread = kube.Explain(err, kube.Query{Resource: kube.EndpointSlices, Namespace: name.Namespace}, kube.VerbList)
	} else {
		for _, slice := range list.Items {
			b.endpoints = append(b.endpoints, webhooks.FromSlice(&slice)...)
		}
		slices.SortStableFunc(b.endpoints, func(x, y webhooks.Endpoint) int { return strings.Compare(x.String(), y.String()) })
	}
}

func (in *Inspector) readPods(ctx context.Context, b *backend) {
	service := b.service
	if len(service.Spec.Selector) == 0 {
		return
	}
	// Pods only add detail to a diagnosis, so a failure to list them is let pass.
	pods := in.typed.CoreV1().Pods(service.Namespace)
	selected, err := pods.List(ctx, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()})
	if err != nil {
		return
	}
	if b.pods = selected.Items; len(b.pods) == 0 {
		if nearby, err := pods.List(ctx, metav1.ListOptions{Limit: maxStrangers}); err == nil {
			b.strangers = nearby.Items
		}
	}
}
