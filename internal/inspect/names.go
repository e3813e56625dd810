package inspect

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/webhookready/webhookready/internal/kube"
)

// Names lists the namespaces, or the objects of a kind of target, for shell completion.
func (in *Inspector) Names(ctx context.Context, spelling string) (names []string) {
	kind, _ := parseKind(spelling)
	resource, known := map[targetKind]kube.Resource{
		deploymentTarget: deployments, serviceTarget: kube.Services, crdTarget: kube.CRDs,
		mutatingTarget: kube.MutatingConfigurations, validatingTarget: kube.ValidatingConfigurations,
	}[kind]
	if spelling == "namespace" {
		resource = kube.Namespaces
	} else if !known {
		return nil
	}
	namespace := ""
	if kind == deploymentTarget || kind == serviceTarget {
		namespace = in.options.Namespace
	}
	list, err := in.metadata.Resource(groupVersionResource(resource)).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, item := range list.Items {
		names = append(names, inert(item.Name))
	}
	return names
}
