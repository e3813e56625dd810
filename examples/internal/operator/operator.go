// Package operator assembles the manager. It is apart from main so that tests
// and the demo run the very code that ships.
package operator

import (
	"context"
	"errors"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
	widgetv2 "github.com/webhookready/webhookready/examples/api/v2"
	"github.com/webhookready/webhookready/examples/internal/controller"
	widgetwebhook "github.com/webhookready/webhookready/examples/internal/webhook"
)

// NewScheme returns the built-in kinds and both versions of Widget.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), widgetv1.AddToScheme(scheme), widgetv2.AddToScheme(scheme)))
	return scheme
}

// Run runs the operator until ctx ends and the server has drained.
func Run(ctx context.Context, config *rest.Config, options ctrl.Options, server Server) error {
	options.Scheme = NewScheme()
	options.WebhookServer = server.Webhook
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return fmt.Errorf("creating the manager: %w", err)
	}
	if err := (&controller.WidgetReconciler{Client: mgr.GetClient()}).SetupWithManager(mgr); err != nil {
		return fmt.Errorf("creating the controller: %w", err)
	}
	if os.Getenv("ENABLE_WEBHOOKS") != "false" {
		widgetwebhook.SetupWithManager(mgr)
	}
	if err := errors.Join(mgr.AddHealthzCheck("healthz", healthz.Ping), mgr.AddReadyzCheck("webhook", server.Check)); err != nil {
		return fmt.Errorf("adding the health checks: %w", err)
	}
	return mgr.Start(server.DrainContext(ctx))
}
