// Package webhooks models what stands between the API server and a webhook
// (entries, Services and endpoints) and finds the faults that show in those
// objects alone. It does no I/O.
package webhooks

import (
	"fmt"
	"path"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/internal/mark"
)

// Kind is the kind of the object that holds an entry.
type Kind string

// The objects that hold entries.
const (
	Mutating   Kind = "MutatingWebhookConfiguration"
	Validating Kind = "ValidatingWebhookConfiguration"
	Conversion Kind = "CustomResourceDefinition"
)

const defaultServicePort = 443

// Entry is one admission webhook, or one CRD's conversion webhook.
type Entry struct {
	Kind Kind
	// Owner names the configuration or the CRD.
	Owner string
	// Name is empty for a conversion.
	Name string

	// Service is empty where URL is set.
	Service types.NamespacedName
	Port    int32
	// Path is cleaned, as the API server's client cleans it.
	Path           string
	URL            string
	CABundle       []byte
	ReviewVersions []string

	// The rest is for admission only.
	Rules             []admissionregistrationv1.RuleWithOperations
	NamespaceSelector *metav1.LabelSelector
	ObjectSelector    *metav1.LabelSelector
	// Conditional means that it has matchConditions, which only the API server can evaluate.
	Conditional bool
	FailOpen    bool
}

func (e Entry) String() string {
	if e.Kind == Conversion {
		return "the conversion of CRD " + e.Owner
	}
	return fmt.Sprintf("%s in %s %s", e.Name, e.Kind, e.Owner)
}

// IsCanary reports whether the entry calls the library's own path.
func (e Entry) IsCanary() bool { return e.Kind != Conversion && e.URL == "" && e.Path == mark.Path }

// ServerName returns the name that the API server demands of a Service's certificate.
func ServerName(service types.NamespacedName) string {
	return service.Name + "." + service.Namespace + ".svc"
}

// ParseServerName is the reverse of ServerName. A cluster domain may follow.
func ParseServerName(name string) (types.NamespacedName, bool) {
	labels := strings.Split(strings.ToLower(name), ".")
	if len(labels) < 3 || labels[2] != "svc" || labels[0] == "*" {
		return types.NamespacedName{}, false
	}
	return types.NamespacedName{Namespace: labels[1], Name: labels[0]}, true
}

// FromMutating returns the entries of a configuration.
func FromMutating(config *admissionregistrationv1.MutatingWebhookConfiguration) []Entry {
	entries := make([]Entry, len(config.Webhooks))
	for i, hook := range config.Webhooks {
		entries[i] = fromAdmission(Mutating, config.Name, admissionregistrationv1.ValidatingWebhook{
			Name: hook.Name, ClientConfig: hook.ClientConfig, AdmissionReviewVersions: hook.AdmissionReviewVersions,
			Rules: hook.Rules, NamespaceSelector: hook.NamespaceSelector, ObjectSelector: hook.ObjectSelector,
			MatchConditions: hook.MatchConditions, FailurePolicy: hook.FailurePolicy,
		})
	}
	return entries
}

// FromValidating returns the entries of a configuration.
func FromValidating(config *admissionregistrationv1.ValidatingWebhookConfiguration) []Entry {
	entries := make([]Entry, len(config.Webhooks))
	for i, hook := range config.Webhooks {
		entries[i] = fromAdmission(Validating, config.Name, hook)
	}
	return entries
}

func fromAdmission(kind Kind, owner string, hook admissionregistrationv1.ValidatingWebhook) Entry {
	entry := fromClientConfig(kind, owner, hook.ClientConfig, hook.AdmissionReviewVersions)
	entry.Name, entry.Rules = hook.Name, hook.Rules
	entry.NamespaceSelector, entry.ObjectSelector = hook.NamespaceSelector, hook.ObjectSelector
	entry.Conditional = len(hook.MatchConditions) > 0
	entry.FailOpen = ptr.Deref(hook.FailurePolicy, admissionregistrationv1.Fail) == admissionregistrationv1.Ignore
	return entry
}

func fromClientConfig(kind Kind, owner string, config admissionregistrationv1.WebhookClientConfig, versions []string) Entry {
	entry := Entry{Kind: kind, Owner: owner, URL: ptr.Deref(config.URL, ""), CABundle: config.CABundle, ReviewVersions: versions}
	if service := config.Service; service != nil {
		entry.Service = types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
		entry.Port = ptr.Deref(service.Port, defaultServicePort)
		entry.Path = path.Join("/", ptr.Deref(service.Path, ""))
	}
	return entry
}
