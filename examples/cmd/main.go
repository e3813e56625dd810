// Command cmd is the example operator's manager.
package main

import (
	"crypto/tls"
	"flag"
	"fmt"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

func main() {
	if err := run(); err != nil {
		ctrl.Log.WithName("setup").Error(err, "The manager stopped")
		os.Exit(1)
	}
}

func run() error {
	var (
		manager  = ctrl.Options{LeaderElectionID: "widget.example.webhookready.github.io"}
		webhooks webhook.Options
		logging  zap.Options
	)
	flag.StringVar(&manager.Metrics.BindAddress, "metrics-bind-address", "0", "The address of the metrics endpoint, or 0 for none.")
	flag.BoolVar(&manager.Metrics.SecureServing, "metrics-secure", true, "Serve metrics over HTTPS.")
	flag.StringVar(&manager.HealthProbeBindAddress, "health-probe-bind-address", ":8081", "The address of the probe endpoint.")
	flag.BoolVar(&manager.LeaderElection, "leader-elect", false, "Run the controller on one replica at a time.")
	flag.StringVar(&webhooks.CertDir, "webhook-cert-path", "", "The directory that holds the webhook certificate.")
	flag.StringVar(&webhooks.CertName, "webhook-cert-name", "tls.crt", "The name of the webhook certificate file.")
	flag.StringVar(&webhooks.KeyName, "webhook-cert-key", "tls.key", "The name of the webhook key file.")
	flag.StringVar(&webhooks.Host, "webhook-host", "", "The address that the webhook server binds; empty for all.")
	flag.IntVar(&webhooks.Port, "webhook-port", webhook.DefaultPort, "The port of the webhook server.")
	enableHTTP2 := flag.Bool("enable-http2", false, "Offer HTTP/2 on the metrics and webhook servers.")
	mode := flag.String("readiness", "webhookready", "What Ready means: webhookready, or for comparison started or ping.")
	certSecret := flag.String("cert-secret", "", "With --readiness=webhookready, a Secret to read the certificate from through the API.")
	logging.BindFlags(flag.CommandLine)
	flag.Parse()
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&logging)))

	if !*enableHTTP2 {
		webhooks.TLSOpts = []func(*tls.Config){func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }}
		manager.Metrics.TLSOpts = webhooks.TLSOpts
	}

	var server operator.Server
	switch *mode {
	case "webhookready":
		server = operator.WebhookReady(webhooks, readiness.Options{CertSecret: *certSecret})
	case "started":
		server = operator.Started(webhooks)
	case "ping":
		server = operator.Ping(webhooks)
	default:
		return fmt.Errorf("--readiness=%q: want webhookready, started or ping", *mode)
	}

	config, err := ctrl.GetConfig()
	if err != nil {
		return fmt.Errorf("finding the cluster: %w", err)
	}
	return operator.Run(ctrl.SetupSignalHandler(), config, manager, server)
}
