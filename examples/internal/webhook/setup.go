package webhook

import (
	"net/http"
	"reflect"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"

	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
)

// SetupWithManager registers what ctrl.NewWebhookManagedBy would, at the same
// paths. Keep that builder in your own operator: this one avoids it only because
// its signature differs among the controller-runtime releases under test.
func SetupWithManager(mgr ctrl.Manager) {
	server, scheme := mgr.GetWebhookServer(), mgr.GetScheme()
	server.Register("/mutate-example-webhookready-github-io-v1-widget",
		admission.WithCustomDefaulter(scheme, &widgetv1.Widget{}, widgetDefaulter{}))
	server.Register("/validate-example-webhookready-github-io-v1-widget",
		admission.WithCustomValidator(scheme, &widgetv1.Widget{}, widgetValidator{}))
	server.Register("/convert", conversionHandler(mgr))
}

// conversionHandler calls conversion.NewWebhookHandler, which in newer releases
// takes the manager's converter registry as well.
func conversionHandler(mgr ctrl.Manager) http.Handler {
	args := []reflect.Value{reflect.ValueOf(mgr.GetScheme())}
	if registry := reflect.ValueOf(mgr).MethodByName("GetConverterRegistry"); registry.IsValid() {
		args = append(args, registry.Call(nil)...)
	}
	return reflect.ValueOf(conversion.NewWebhookHandler).Call(args)[0].Interface().(http.Handler)
}
