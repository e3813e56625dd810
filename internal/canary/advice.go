package canary

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

// StrangerFix is the advice for a reply that lacks the mark.
const StrangerFix = "a pod without this library answered: finish the rollout, or narrow the Service's selector"

const networkFix = "allow the control plane to reach the pod's port, not only 443, in firewalls and NetworkPolicies; " +
	"where it cannot route to pods use hostNetwork; check the konnectivity agents, and the API server's NO_PROXY"

// CannotCall explains an error that the API server gave for a call to the entry.
func CannotCall(entry webhooks.Entry, service *corev1.Service, err error) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.APIServerCannotCall,
		Cause:    fmt.Sprintf("the API server cannot call Service %s", entry.Service),
		Evidence: err.Error(),
		Fix:      likelyFix(entry, service, err.Error()),
		Err:      err,
	}
}

func likelyFix(entry webhooks.Entry, service *corev1.Service, message string) string {
	switch selfprobe.Classify(message) {
	case diagnosis.WrongName, diagnosis.UnknownAuthority:
		return "if the trust stage passes, something else answers the API server: exempt the webhook port from a sidecar's mTLS, and keep other pods out of the Service"
	case diagnosis.TLSHandshakeFailed:
		return "allow TLS 1.2 and the default ciphers in TLSOpts, and exempt the webhook port from a sidecar's mTLS"
	case diagnosis.ClientCertificateRequired:
		return "give the API server a client certificate in its admission kubeconfig, or unset ClientCAName"
	case diagnosis.PathNotFound, diagnosis.BadReview:
		return StrangerFix
	case diagnosis.ServiceUnsupported:
		return "use a ClusterIP Service, or clientConfig.url"
	case diagnosis.NoEndpoints:
		return "check that the Service selects a running pod"
	default:
		return networkFix + routeDetails(entry, service)
	}
}

func routeDetails(entry webhooks.Entry, service *corev1.Service) string {
	var details string
	if port, fault := webhooks.ResolvePort(service, entry.Port); fault == nil {
		details = fmt.Sprintf(" (the Service's targetPort is %s)", port.TargetPort.String())
	}
	if strings.Contains(service.Spec.ClusterIP, ":") {
		details += "; the Service's address is IPv6, which an API server on IPv4 alone cannot reach"
	}
	return details
}
