package operator

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/webhookready/webhookready/readiness"
)

// Server is a webhook server with its idea of readiness. A real operator needs
// only a *readiness.Server; this one can also run the stock ones, to compare.
type Server struct {
	Webhook      webhook.Server
	Check        healthz.Checker
	DrainContext func(context.Context) context.Context
}

// WebhookReady is Ready once the API server can call the webhooks.
func WebhookReady(options webhook.Options, proof readiness.Options) Server {
	server := readiness.NewServer(options, proof)
	return Server{Webhook: server, Check: server.Check, DrainContext: server.DrainContext}
}

// Ping is what kubebuilder scaffolds: Ready once the probe port answers.
func Ping(options webhook.Options) Server {
	return Server{Webhook: webhook.NewServer(options), Check: healthz.Ping, DrainContext: noDrain}
}

// Started is the best that controller-runtime offers: Ready once the webhook port answers.
func Started(options webhook.Options) Server {
	server := webhook.NewServer(options)
	return Server{Webhook: server, Check: server.StartedChecker(), DrainContext: noDrain}
}

func noDrain(ctx context.Context) context.Context { return ctx }
