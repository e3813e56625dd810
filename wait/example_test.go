package wait_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/wait"
)

func ExampleFor() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if err := wait.For(ctx, config.GetConfigOrDie(), "deployment/widget-controller-manager", wait.Options{Namespace: "widget-system"}); err != nil {
		log.Print(err)
	}
}

// Bad input is refused before any request.
func ExampleFor_badInput() {
	err := wait.For(context.Background(), &rest.Config{}, "deployment/policy", wait.Options{ExpectDenied: true})
	fmt.Println(diagnosis.ReasonOf(err))
	// Output: InvalidOption
}
