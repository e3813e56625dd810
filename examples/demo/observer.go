package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/readiness"
)

const (
	lookInterval = 10 * time.Millisecond

	serviceOpened   = "Service: opened to pods that are not Ready"
	serviceReleased = "Service: as it was deployed again"
)

// observer puts on the timeline what it sees of the proof, the Service and its endpoints.
type observer struct {
	client    client.Client
	namespace string
	server    *atomic.Pointer[readiness.Server]
	timeline  *timeline
}

func (o *observer) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			o.lookAtStages()
			o.lookAtService(ctx)
			o.lookAtEndpoints(ctx)
		}, lookInterval)
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (o *observer) lookAtStages() {
	server := o.server.Load()
	if server == nil {
		return
	}
	for _, stage := range server.Status().Stages {
		if stage.Outcome == readiness.OutcomePassed {
			o.timeline.note(fmt.Sprintf("stage %s: passed", stage.Stage))
		}
		for _, finding := range stage.Findings {
			if finding.Reason != diagnosis.Pending && finding.Reason != diagnosis.NotStarted {
				o.timeline.note(fmt.Sprintf("stage %s: %s (%s)", stage.Stage, finding.Reason, stage.Outcome))
			}
		}
	}
}

func (o *observer) lookAtService(ctx context.Context) {
	services := &corev1.ServiceList{}
	if o.client.List(ctx, services, client.InNamespace(o.namespace)) != nil {
		return
	}
	for _, service := range services.Items {
		if service.Spec.PublishNotReadyAddresses {
			o.lookAtStages() // Those that led to this belong before it.
			o.timeline.note(serviceOpened)
		} else if o.timeline.has(serviceOpened) {
			o.timeline.note(serviceReleased)
		}
	}
}

func (o *observer) lookAtEndpoints(ctx context.Context) {
	slices := &discoveryv1.EndpointSliceList{}
	if o.client.List(ctx, slices, client.InNamespace(o.namespace)) != nil {
		return
	}
	for _, slice := range slices.Items {
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				o.timeline.note("EndpointSlice: the pod is published; the lag starts")
			}
		}
	}
}

func (o *observer) waitUntilReleased(ctx context.Context) error {
	err := wait.PollUntilContextCancel(ctx, lookInterval, true, func(context.Context) (bool, error) {
		return !o.timeline.has(serviceOpened) || o.timeline.has(serviceReleased), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the Service to be released: %w", err)
	}
	return nil
}
