package v2

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/conversion"

	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
)

// ConvertTo converts w to the hub version.
func (w *Widget) ConvertTo(hub conversion.Hub) error {
	dst, ok := hub.(*widgetv1.Widget)
	if !ok {
		return fmt.Errorf("expected a v1 Widget, got %T", hub)
	}
	dst.ObjectMeta = w.ObjectMeta
	dst.Spec = widgetv1.WidgetSpec{Color: w.Spec.Color, Size: w.Spec.Length}
	dst.Status = widgetv1.WidgetStatus(w.Status)
	return nil
}

// ConvertFrom converts the hub version to w.
func (w *Widget) ConvertFrom(hub conversion.Hub) error {
	src, ok := hub.(*widgetv1.Widget)
	if !ok {
		return fmt.Errorf("expected a v1 Widget, got %T", hub)
	}
	w.ObjectMeta = src.ObjectMeta
	w.Spec = WidgetSpec{Color: src.Spec.Color, Length: src.Spec.Size}
	w.Status = WidgetStatus(src.Status)
	return nil
}
