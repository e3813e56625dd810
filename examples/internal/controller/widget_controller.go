// Package controller reconciles Widgets.
package controller

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
)

// WidgetReconciler records in each Widget's status that it has been seen.
type WidgetReconciler struct {
	Client client.Client
}

// Reconcile implements reconcile.Reconciler.
func (r *WidgetReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	widget := &widgetv1.Widget{}
	if err := r.Client.Get(ctx, req.NamespacedName, widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if widget.Status.ObservedGeneration == widget.Generation {
		return ctrl.Result{}, nil
	}
	patch := client.MergeFrom(widget.DeepCopy())
	widget.Status.ObservedGeneration = widget.Generation
	return ctrl.Result{}, client.IgnoreNotFound(r.Client.Status().Patch(ctx, widget, patch))
}

// SetupWithManager adds the controller to mgr.
func (r *WidgetReconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(&widgetv1.Widget{}).Named("widget").Complete(r)
}
