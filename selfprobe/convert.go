package selfprobe

import (
	"context"
	"fmt"
	"maps"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const conversionReview = "ConversionReview"

// Convert sends one ConversionReview. A conversion that the webhook reports as
// failed is an error, as it is to the API server. A request without a UID gets
// one. controller-runtime answers a request without objects itself.
func Convert(ctx context.Context, target Target, request *apiextensionsv1.ConversionRequest) (*apiextensionsv1.ConversionResponse, error) {
	target.Kind = Conversion
	target, v1beta1, err := target.forReview()
	if err != nil {
		return nil, err
	}
	sent := ptr.Deref(request, apiextensionsv1.ConversionRequest{})
	if sent.UID == "" {
		sent.UID = uuid.NewUUID()
	}
	originals, err := decodeObjects(sent.Objects)
	if err != nil {
		return nil, invalidOption("the request holds something that is not an object", err, "give each object an apiVersion and a kind")
	}

	// The two versions have the same fields. The API server sends an empty response too.
	review := &apiextensionsv1.ConversionReview{Request: &sent, Response: &apiextensionsv1.ConversionResponse{}}
	review.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind(conversionReview))
	var reply runtime.Object = &apiextensionsv1.ConversionReview{}
	if v1beta1 {
		review.APIVersion, reply = apiextensionsv1beta1.SchemeGroupVersion.String(), &apiextensionsv1beta1.ConversionReview{}
	}
	call := &call{target: target}
	if err := call.post(ctx, review, reply); err != nil {
		return nil, err
	}
	response, err := conversionResponse(reply, &sent)
	if err == nil {
		err = checkConverted(originals, response.ConvertedObjects, sent.DesiredAPIVersion)
	}
	if err != nil {
		return nil, call.badReview(err)
	}
	return response, nil
}

func conversionResponse(reply runtime.Object, sent *apiextensionsv1.ConversionRequest) (*apiextensionsv1.ConversionResponse, error) {
	var response *apiextensionsv1.ConversionResponse
	switch reply := reply.(type) {
	case *apiextensionsv1.ConversionReview:
		if response = reply.Response; response != nil {
			if err := checkEnvelope(reply, apiextensionsv1.SchemeGroupVersion.WithKind(conversionReview), response.UID, sent.UID); err != nil {
				return nil, err
			}
		}
	case *apiextensionsv1beta1.ConversionReview:
		response = (*apiextensionsv1.ConversionResponse)(reply.Response)
	}
	if response == nil {
		return nil, errNoResponse
	}
	if result := response.Result; result.Status != metav1.StatusSuccess {
		return nil, fmt.Errorf("response.result.status is %q, not Success, with the message %q", result.Status, result.Message)
	}
	return response, nil
}

func decodeObjects(raw []runtime.RawExtension) ([]unstructured.Unstructured, error) {
	objects := make([]unstructured.Unstructured, len(raw))
	for i := range raw {
		data, err := raw[i].MarshalJSON()
		if err == nil {
			err = objects[i].UnmarshalJSON(data)
		}
		if err != nil {
			return nil, fmt.Errorf("object %d: %w", i, err)
		}
	}
	return objects, nil
}

func checkConverted(originals []unstructured.Unstructured, raw []runtime.RawExtension, apiVersion string) error {
	if len(raw) != len(originals) {
		return fmt.Errorf("%d objects came back for %d", len(raw), len(originals))
	}
	converted, err := decodeObjects(raw)
	if err != nil {
		return err
	}
	for i := range converted {
		if err := checkObject(&originals[i], &converted[i], apiVersion); err != nil {
			return fmt.Errorf("object %d: %w", i, err)
		}
	}
	return nil
}

func checkObject(original, converted *unstructured.Unstructured, apiVersion string) error {
	for _, fixed := range []struct{ name, want, got string }{
		{"apiVersion", apiVersion, converted.GetAPIVersion()},
		{"kind", original.GetKind(), converted.GetKind()},
		{"name", original.GetName(), converted.GetName()},
		{"namespace", original.GetNamespace(), converted.GetNamespace()},
		{"uid", string(original.GetUID()), string(converted.GetUID())},
	} {
		if fixed.got != fixed.want {
			return fmt.Errorf("its %s is %q, not %q", fixed.name, fixed.got, fixed.want)
		}
	}
	metadata, isMap := converted.Object["metadata"].(map[string]any)
	if !isMap {
		return field.Required(field.NewPath("metadata"), "")
	}
	if err := checkChanged(metadata, "labels", original.GetLabels(), metav1validation.ValidateLabels); err != nil {
		return err
	}
	return checkChanged(metadata, "annotations", original.GetAnnotations(), apivalidation.ValidateAnnotations)
}

// checkChanged validates labels or annotations only if the webhook changed them, like the API server.
func checkChanged(metadata map[string]any, name string, before map[string]string, validate func(map[string]string, *field.Path) field.ErrorList) error {
	if metadata[name] == nil {
		return nil
	}
	after, _, err := unstructured.NestedStringMap(metadata, name)
	if err != nil || maps.Equal(before, after) {
		return err
	}
	return validate(after, field.NewPath("metadata", name)).ToAggregate()
}
