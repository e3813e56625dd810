// Package canary makes the API server itself call a webhook server, by a dry
// run that only the canary entry matches.
package canary

import (
	"context"
	"fmt"
	"maps"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// Matches says whether the entry is called for the dry run on its Service.
func Matches(entry webhooks.Entry, service *corev1.Service, namespace webhooks.Namespace) webhooks.Match {
	labelled := labels.Set{}
	maps.Copy(labelled, service.Labels)
	labelled[mark.Label] = "nonce"
	return entry.Matches(webhooks.Request{
		Resource: corev1.ResourceServices, Operation: admissionregistrationv1.Update,
		Namespace: namespace, Labels: []labels.Set{labelled, service.Labels},
	})
}

// Call sends the dry run and returns the mark, or why there is none. Nothing is stored.
func Call(ctx context.Context, client *kube.Client, entry webhooks.Entry, service *corev1.Service) (mark.Mark, *diagnosis.Finding) {
	nonce := mark.NewNonce()
	query := kube.Query{Resource: kube.Services, Namespace: service.Namespace, Name: service.Name}
	warnings, err := client.Patch(ctx, query, kube.Patch{
		Type: types.MergePatchType, DryRun: true,
		Body: fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, mark.Label, nonce),
	})
	// The mark passes whatever else the reply holds, such as another operator's failure.
	if answer, found := mark.Find(warnings, nonce, webhooks.ServerName(entry.Service)); found {
		return answer, nil
	}

	_, webhookFailed := kube.FailedWebhook(err)
	switch {
	case isOurs(err, entry):
		return mark.Mark{}, CannotCall(entry, service, err)
	case apierrors.IsNotFound(err):
		return mark.Mark{}, webhooks.MissingService(entry.Service)
	case kube.DeniedByRBAC(err), err != nil && !webhookFailed && !refused(err):
		return mark.Mark{}, kube.Explain(err, query, kube.VerbPatch)
	}
	return mark.Mark{}, unanswered(entry, service, err)
}

func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)
}

// isOurs tells our entry's failure from that of another operator's canary,
// which has the same name. Where the text has no URL, they cannot be told apart.
func isOurs(err error, entry webhooks.Entry) bool {
	name, failed := kube.FailedWebhook(err)
	if !failed {
		return false
	}
	if strings.Contains(err.Error(), `"https://`) {
		return strings.Contains(err.Error(), `"https://`+webhooks.ServerName(entry.Service)+":")
	}
	return name == entry.Name
}

// Missing reports that no canary refers to the Service.
func Missing(service types.NamespacedName) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.CanaryMissing,
		Cause:    fmt.Sprintf("the API server's own path to Service %s cannot be proved without the canary", service),
		Evidence: "no webhook entry calls " + mark.Path + " on that Service",
		Fix:      "add the canary entry to the ValidatingWebhookConfiguration, or lower the proof to service",
	}
}

// NotSelected reports a canary that the dry run does not reach.
func NotSelected(entry webhooks.Entry) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.CanaryNotSelected,
		Cause:    fmt.Sprintf("%s is not called for Service %s, so the API server's own path is not proved", entry, entry.Service),
		Evidence: "its rules, selectors or matchConditions skip an UPDATE that adds the label " + mark.Label,
		Fix:      "make the entry match that Service; under OLM, add the operator's namespace to the OperatorGroup's targets",
	}
}

func unanswered(entry webhooks.Entry, service *corev1.Service, err error) *diagnosis.Finding {
	finding := &diagnosis.Finding{
		Reason:   diagnosis.CanaryUnanswered,
		Cause:    fmt.Sprintf("the API server's dry run through %s came back without the mark", entry),
		Evidence: "it was admitted, so the call failed under failurePolicy Ignore or was never made",
		Fix:      "give the canary failurePolicy Fail to see the API server's error; " + networkFix + routeDetails(entry, service),
		Err:      err,
	}
	if err != nil {
		finding.Evidence = "the dry run failed for another reason: " + err.Error()
		finding.Fix = "exclude the Service from the webhook or policy that the evidence names, and give the canary sideEffects None"
	}
	return finding
}
