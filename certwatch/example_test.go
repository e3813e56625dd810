package certwatch_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
)

// A stock server that waits for its certificate, and reads it from a Secret.
func Example() {
	watcher := certwatch.New(certwatch.Options{CertSecret: "webhook-server-cert"})
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhook.NewServer(webhook.Options{TLSOpts: []func(*tls.Config){watcher.ConfigureTLS}}),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.AddReadyzCheck("certificate", watcher.Check); err != nil {
		log.Fatal(err)
	}

	// Not by mgr.Add, which waits for the caches: they may need a conversion webhook.
	ctx := ctrl.SetupSignalHandler()
	go func() { _ = watcher.Start(ctx) }()
	if err := mgr.Start(ctx); err != nil {
		log.Fatal(err)
	}
}

// Missing files are a state to wait in, not an error.
func ExampleWatcher_State() {
	empty, err := os.MkdirTemp("", "serving-certs")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(empty)

	ctx, stop := context.WithCancel(context.Background())
	watcher := certwatch.New(certwatch.Options{CertDir: empty, OnChange: stop})
	fmt.Println(watcher.Start(ctx))
	fmt.Println(watcher.State().Fault.Reason, diagnosis.ReasonOf(watcher.Check(nil)))
	// Output:
	// <nil>
	// CertificateMissing CertificateMissing
}
