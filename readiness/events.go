package readiness

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/proof"
)

const (
	eventQueueSize  = 64
	firstEventRetry = 250 * time.Millisecond
	lastEventRetry  = 5 * time.Minute
)

// eventSink records Events on the pod. Unlike client-go's recorder it needs
// only the verb create, and keeps Events until a late permission arrives.
type eventSink struct {
	client   *kube.Client
	identity identity
	pod      *kube.Mirror[proof.Pod]
	log      logr.Logger
	queue    chan *corev1.Event
}

func newEventSink(client *kube.Client, identity identity, pod *kube.Mirror[proof.Pod], log logr.Logger) *eventSink {
	return &eventSink{client: client, identity: identity, pod: pod, log: log, queue: make(chan *corev1.Event, eventQueueSize)}
}

// send never blocks. What does not fit in the queue is in the log all the same.
func (e *eventSink) send(eventType, reason, message string) {
	if e == nil {
		return
	}
	pod, now := e.identity.pod, metav1.Now()
	event := &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, Name: fmt.Sprintf("%s.%x", kube.FieldManager, now.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: e.identity.uid},
		Source:         corev1.EventSource{Component: kube.FieldManager},
		Type:           eventType, Reason: reason, Message: message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	select {
	case e.queue <- event:
	default:
	}
}

func (e *eventSink) run(ctx context.Context) {
	for {
		select {
		case event := <-e.queue:
			e.deliver(ctx, event)
		case <-ctx.Done():
			return
		}
	}
}

func (e *eventSink) deliver(ctx context.Context, event *corev1.Event) {
	query := kube.Query{Resource: kube.Events, Namespace: event.Namespace}
	for delay := firstEventRetry; ; delay = min(2*delay, lastEventRetry) {
		// kubectl describe finds a pod's Events by its uid.
		if pods := e.pod.View().Items; event.InvolvedObject.UID == "" && len(pods) > 0 {
			event.InvolvedObject.UID = pods[0].UID
		}
		err := e.client.Create(ctx, query, event)
		if err == nil || apierrors.IsAlreadyExists(err) || ctx.Err() != nil {
			return
		}
		if delay == firstEventRetry {
			e.log.Info("Cannot record an Event on the pod", "finding", kube.Explain(err, query, kube.VerbCreate).Error())
		}
		if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			return
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
	}
}
