// Package webhook defaults, validates and converts Widgets.
package webhook

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
)

type widgetDefaulter struct{}

func (widgetDefaulter) Default(_ context.Context, obj runtime.Object) error {
	widget, err := asWidget(obj)
	if err != nil {
		return err
	}
	if widget.Spec.Color == "" {
		widget.Spec.Color = "blue"
	}
	return nil
}

type widgetValidator struct{}

func (widgetValidator) ValidateCreate(_ context.Context, obj runtime.Object) (admission.Warnings, error) {
	return nil, validate(obj)
}

func (widgetValidator) ValidateUpdate(_ context.Context, _, obj runtime.Object) (admission.Warnings, error) {
	return nil, validate(obj)
}

func (widgetValidator) ValidateDelete(context.Context, runtime.Object) (admission.Warnings, error) {
	return nil, nil
}

func validate(obj runtime.Object) error {
	widget, err := asWidget(obj)
	if err != nil || widget.Spec.Size >= 0 {
		return err
	}
	return apierrors.NewInvalid(widgetv1.GroupVersion.WithKind("Widget").GroupKind(), widget.Name, field.ErrorList{
		field.Invalid(field.NewPath("spec", "size"), widget.Spec.Size, "must not be negative"),
	})
}

func asWidget(obj runtime.Object) (*widgetv1.Widget, error) {
	widget, ok := obj.(*widgetv1.Widget)
	if !ok {
		return nil, fmt.Errorf("expected a v1 Widget, got %T", obj)
	}
	return widget, nil
}
