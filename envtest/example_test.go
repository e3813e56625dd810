package envtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/envtest"
)

// A stock manager says Ready while kube-proxy has yet to route its Service.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}

	env, err := envtest.Start(&stock.Environment{ControlPlaneStartTimeout: 2 * time.Minute})
	check(err)
	defer func() { check(env.Stop()) }()

	manifests, err := envtest.ReadManifests("testdata/operator.yaml")
	check(err)
	operator, err := env.Install(ctx, manifests)
	check(err)
	operator.SetLag(time.Hour)

	pod, err := operator.StartPod(ctx, func(ctx context.Context, c envtest.Container) error {
		c.Manager.WebhookServer = webhook.NewServer(c.Webhook)
		mgr, err := manager.New(c.Config, c.Manager)
		if err != nil {
			return err
		}
		server := mgr.GetWebhookServer()
		server.Register("/label", labelWith("example"))
		return errors.Join(mgr.AddReadyzCheck("webhook", server.StartedChecker()), mgr.Start(ctx))
	}, envtest.PodOptions{})
	check(err)
	check(pod.WaitReady(ctx))

	_, err = callThrough(ctx, env.Client, operator.Namespace)
	fmt.Println("Ready:", pod.Ready())
	fmt.Println("Refused:", err != nil && strings.Contains(err.Error(), "connection refused"))
	// Output:
	// Ready: true
	// Refused: true
}

func ExampleManifests_In() {
	manifests, err := envtest.ReadManifests("testdata/operator.yaml")
	if err != nil {
		panic(err)
	}
	for _, object := range manifests.In("blue")[:2] {
		fmt.Printf("%T %q %s\n", object, object.GetNamespace(), object.GetName())
	}
	// Output:
	// *v1.ServiceAccount "blue" labeller
	// *v1.ClusterRole "" labeller-blue
}
