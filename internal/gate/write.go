package gate

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

// Write carries out an action on the Service as it was observed. It returns a
// nil finding also when the Service has changed or gone since: the change is on
// its way to the caller, who will decide again.
func Write(ctx context.Context, client *kube.Client, service *corev1.Service, action Action) *diagnosis.Finding {
	// The uid keeps an apply from creating a Service that was deleted.
	apply := applycorev1.Service(service.Name, service.Namespace).WithUID(service.UID)
	if action != Rehearse {
		apply.WithResourceVersion(service.ResourceVersion)
	}
	if action != Release {
		apply.WithSpec(applycorev1.ServiceSpec().WithPublishNotReadyAddresses(true))
	}
	query := kube.Query{Resource: kube.Services, Namespace: service.Namespace, Name: service.Name}
	body, err := json.Marshal(apply)
	if err == nil {
		_, err = client.Patch(ctx, query, kube.Patch{Type: types.ApplyPatchType, Body: body, DryRun: action == Rehearse})
	}

	conflictsWithUser := apierrors.HasStatusCause(err, "FieldManagerConflict")
	switch {
	case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err) && !conflictsWithUser:
		return nil
	case conflictsWithUser:
		return PinnedFinding(service)
	case !refusedByAdmission(err):
		return kube.Explain(err, query, kube.VerbPatch)
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ServicePatchRefused,
		Cause:    fmt.Sprintf("admission refused the change to publishNotReadyAddresses on Service %s/%s", service.Namespace, service.Name),
		Evidence: err.Error(),
		Fix:      "exclude this Service from the webhook or policy that the evidence names, or set WEBHOOKREADY_PROOF=trust",
		Err:      err,
	}
}

func refusedByAdmission(err error) bool {
	if _, failed := kube.FailedWebhook(err); failed {
		return true
	}
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || (apierrors.IsForbidden(err) && !kube.DeniedByRBAC(err))
}

// PinnedFinding explains why a Service that the user keeps closed cannot be proved.
func PinnedFinding(service *corev1.Service) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.ServicePinnedClosed,
		Cause:    fmt.Sprintf("Service %s/%s cannot be opened, so its route is not proved before the first pod is Ready", service.Namespace, service.Name),
		Evidence: "its manifest sets publishNotReadyAddresses: false, and a value that you set is never changed",
		Fix:      "remove the field from the manifest, or set WEBHOOKREADY_PROOF=trust",
	}
}
