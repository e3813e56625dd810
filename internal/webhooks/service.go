package webhooks

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
)

// MissingService reports a Service that entries refer to in vain.
func MissingService(name types.NamespacedName) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.ServiceMissing,
		Cause:    fmt.Sprintf("Service %s does not exist", name),
		Evidence: "webhook entries refer to it, and the API server does not have it",
		Fix:      "create the Service, or correct clientConfig.service in the entries",
	}
}

// ResolvePort finds the port that an entry calls, or says why the API server
// cannot use the Service for it.
func ResolvePort(service *corev1.Service, port int32) (corev1.ServicePort, *diagnosis.Finding) {
	name := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return corev1.ServicePort{}, &diagnosis.Finding{
			Reason:   diagnosis.ServiceUnsupported,
			Cause:    fmt.Sprintf("Service %s is an ExternalName, which has no route to prove and fails under aggregator routing", name),
			Evidence: "spec.externalName is " + service.Spec.ExternalName,
			Fix:      "use a ClusterIP Service, or clientConfig.url",
		}
	}
	offered := make([]string, 0, len(service.Spec.Ports))
	for _, candidate := range service.Spec.Ports {
		if candidate.Port == port && (candidate.Protocol == corev1.ProtocolTCP || candidate.Protocol == "") {
			return candidate, nil
		}
		offered = append(offered, fmt.Sprintf("%d/%s", candidate.Port, candidate.Protocol))
	}
	return corev1.ServicePort{}, &diagnosis.Finding{
		Reason:   diagnosis.ServicePortMissing,
		Cause:    fmt.Sprintf("Service %s has no TCP port %d", name, port),
		Evidence: "its ports are " + plaintext.List(offered),
		Fix:      "add the port to the Service, or set clientConfig.service.port, which defaults to 443",
	}
}

// Headless reports a Service without a ClusterIP. An API server with
// aggregator routing can still use one, so a passing canary overrules this.
func Headless(service *corev1.Service) *diagnosis.Finding {
	if service.Spec.ClusterIP != corev1.ClusterIPNone {
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ServiceUnsupported,
		Cause:    fmt.Sprintf("Service %s/%s is headless, which only an API server with aggregator routing can call", service.Namespace, service.Name),
		Evidence: "spec.clusterIP is None",
		Fix:      "use a Service that has a ClusterIP",
	}
}

// NotSelected names the labels that keep a pod from behind a Service.
func NotSelected(service *corev1.Service, pod string, podLabels labels.Set) *diagnosis.Finding {
	var lacking []string
	for _, key := range slices.Sorted(maps.Keys(service.Spec.Selector)) {
		if value, has := podLabels[key]; !has || value != service.Spec.Selector[key] {
			lacking = append(lacking, key+"="+service.Spec.Selector[key])
		}
	}
	evidence := "the pod lacks the label " + plaintext.List(lacking)
	if len(service.Spec.Selector) == 0 {
		evidence = "the Service has no selector"
	} else if len(lacking) == 0 {
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.PodNotSelected,
		Cause:    fmt.Sprintf("Service %s/%s does not select pod %s", service.Namespace, service.Name, pod),
		Evidence: evidence,
		Fix:      "make the Service's selector and the pod template's labels agree",
	}
}
