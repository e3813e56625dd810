package selfprobe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	admissionv1beta1 "k8s.io/api/admission/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
)

const admissionReview = "AdmissionReview"

var errNoResponse = errors.New("the reply has no response")

// Admit sends one AdmissionReview. A denial is an answer, not an error. A
// request without a UID gets one. A patch is decoded, but not applied.
func Admit(ctx context.Context, target Target, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	target, v1beta1, err := target.forReview()
	if err != nil {
		return nil, err
	}
	sent := ptr.Deref(request, admissionv1.AdmissionRequest{})
	if sent.UID == "" {
		sent.UID = uuid.NewUUID()
	}

	// The two versions have the same fields.
	review := &admissionv1.AdmissionReview{Request: &sent}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind(admissionReview))
	var reply runtime.Object = &admissionv1.AdmissionReview{}
	if v1beta1 {
		review.APIVersion, reply = admissionv1beta1.SchemeGroupVersion.String(), &admissionv1beta1.AdmissionReview{}
	}
	call := &call{target: target}
	if err := call.post(ctx, review, reply); err != nil {
		return nil, err
	}
	response, err := admissionResponse(reply, sent.UID, target.Kind)
	if err != nil {
		return nil, call.badReview(err)
	}
	return response, nil
}

func admissionResponse(reply runtime.Object, uid types.UID, kind Kind) (*admissionv1.AdmissionResponse, error) {
	var response *admissionv1.AdmissionResponse
	switch reply := reply.(type) {
	case *admissionv1.AdmissionReview:
		if response = reply.Response; response != nil {
			if err := checkEnvelope(reply, admissionv1.SchemeGroupVersion.WithKind(admissionReview), response.UID, uid); err != nil {
				return nil, err
			}
		}
	case *admissionv1beta1.AdmissionReview:
		response = fromV1beta1(reply.Response, kind)
	}
	if response == nil {
		return nil, errNoResponse
	}
	return response, checkPatch(response, kind)
}

// fromV1beta1 is as lax as the API server is with that version.
func fromV1beta1(old *admissionv1beta1.AdmissionResponse, kind Kind) *admissionv1.AdmissionResponse {
	if old == nil {
		return nil
	}
	response := &admissionv1.AdmissionResponse{
		UID: old.UID, Allowed: old.Allowed, Result: old.Result, AuditAnnotations: old.AuditAnnotations, Warnings: old.Warnings,
	}
	if kind != Validating && len(old.Patch) > 0 {
		response.Patch, response.PatchType = old.Patch, ptr.To(admissionv1.PatchTypeJSONPatch)
	}
	return response
}

func checkEnvelope(reply runtime.Object, wantKind schema.GroupVersionKind, uid, wantUID types.UID) error {
	if uid != wantUID {
		return fmt.Errorf("response.uid is %q, not the request's", uid)
	}
	if kind := reply.GetObjectKind().GroupVersionKind(); kind != wantKind {
		return fmt.Errorf("the reply's apiVersion and kind are %q and %q, not %s and %s",
			kind.GroupVersion(), kind.Kind, wantKind.GroupVersion(), wantKind.Kind)
	}
	return nil
}

func checkPatch(response *admissionv1.AdmissionResponse, kind Kind) error {
	hasPatch, hasType := len(response.Patch) > 0, response.PatchType != nil
	switch {
	case !hasPatch && !hasType:
		return nil
	case kind == Validating:
		return errors.New("a validating webhook set response.patch or response.patchType")
	case hasPatch != hasType || *response.PatchType == "":
		return errors.New("only one of response.patch and response.patchType is set")
	case !response.Allowed:
		return nil // The API server does not look at the patch of a denial.
	}
	var operations []map[string]json.RawMessage
	if err := json.Unmarshal(response.Patch, &operations); err != nil {
		return fmt.Errorf("response.patch is not a JSON patch: %w", err)
	}
	if len(operations) > 0 && *response.PatchType != admissionv1.PatchTypeJSONPatch {
		return fmt.Errorf("response.patchType is %q, not JSONPatch", *response.PatchType)
	}
	return nil
}
