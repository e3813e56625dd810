package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/envtest"
	widgetv1 "github.com/webhookready/webhookready/examples/api/v1"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

const (
	raceTimeout   = 2 * time.Minute
	retryInterval = 50 * time.Millisecond
)

// race is one cold start of one contender.
type race struct {
	env       *envtest.Environment
	contender contender
	timeline  *timeline
	// server is set once the pod runs, if the contender is the library.
	server atomic.Pointer[readiness.Server]
}

type result struct {
	ready, admitted time.Duration
	failedWrites    int
}

func (r *race) run(ctx context.Context, manifests envtest.Manifests, lag time.Duration) (got result, err error) {
	ctx, cancel := context.WithTimeout(ctx, raceTimeout)
	defer cancel()
	installed, err := r.env.Install(ctx, manifests)
	if err != nil {
		return got, err
	}
	defer func() { err = errors.Join(err, installed.Uninstall(context.WithoutCancel(ctx))) }()
	installed.SetLag(lag)

	r.timeline.begin("the pod is created")
	pod, err := installed.StartPod(ctx, r.main, envtest.PodOptions{})
	if err != nil {
		return got, err
	}
	observer := &observer{client: r.env.Client, namespace: installed.Namespace, server: &r.server, timeline: r.timeline}
	defer observer.start(ctx)()

	if err := pod.WaitReady(ctx); err != nil {
		return got, err
	}
	observer.lookAtStages()
	got.ready = r.timeline.note("kubelet: the pod is Ready; writing a Widget")
	for {
		widget, err := r.write(ctx, installed.Namespace)
		if err == nil {
			got.admitted = r.timeline.note(fmt.Sprintf("write %d PASSED: the webhook set color to %q", got.failedWrites+1, widget.Spec.Color))
			return got, observer.waitUntilReleased(ctx)
		}
		if got.failedWrites++; got.failedWrites == 1 {
			r.timeline.note(fmt.Sprintf("write 1 FAILED: %v", err))
		}
		select {
		case <-ctx.Done():
			return got, err
		case <-time.After(retryInterval):
		}
	}
}

func (r *race) main(ctx context.Context, c envtest.Container) error {
	server := r.contender.server(c)
	if proving, ok := server.Webhook.(*readiness.Server); ok {
		r.server.Store(proving)
	}
	return operator.Run(ctx, c.Config, c.Manager, server)
}

// write uses server-side apply, as Helm 4 does. A POST would hide the race: the
// API server holds those for 2 s while their CRD is new.
func (r *race) write(ctx context.Context, namespace string) (*widgetv1.Widget, error) {
	widget := &widgetv1.Widget{}
	widget.Namespace, widget.Name = namespace, strings.ToLower(r.contender.name)
	body := fmt.Appendf(nil, "{apiVersion: %s, kind: Widget, metadata: {name: %s}}", widgetv1.GroupVersion, widget.Name)
	return widget, r.env.Client.Patch(ctx, widget, client.RawPatch(types.ApplyPatchType, body), client.FieldOwner("demo"))
}
