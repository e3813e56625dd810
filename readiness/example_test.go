package readiness_test

import (
	"fmt"
	"log"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/readiness"
)

func Example() {
	srv := readiness.NewServer(webhook.Options{}, readiness.Options{})
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{WebhookServer: srv, HealthProbeBindAddress: ":8081"})
	if err != nil {
		log.Fatal(err)
	}
	// Register webhooks and controllers here, as before.
	if err := mgr.AddReadyzCheck("webhook", srv.Check); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(srv.DrainContext(ctrl.SetupSignalHandler())); err != nil {
		log.Fatal(err)
	}
}

func ExampleServer_Status() {
	srv := readiness.NewServer(webhook.Options{}, readiness.Options{})

	fmt.Println(diagnosis.ReasonOf(srv.Check(nil)))
	for _, result := range srv.Status().Stages {
		for _, finding := range result.Findings {
			fmt.Printf("%s is %s: %s\n", result.Stage, result.Outcome, finding.Cause)
		}
	}
	// Output:
	// NotStarted
	// listener is Blocked: the webhook server has not been started
}
