package inspect

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
)

const (
	// maxTroubledPods bounds the pods of one Service that are explained.
	maxTroubledPods = 3
	lastLogLines    = 20
	lastLogBytes    = 32 << 10
)

// readTroubles asks why pods are not ready or not listening. It only adds
// detail to a diagnosis, so what cannot be read is let pass.
func (in *Inspector) readTroubles(ctx context.Context, o *observation) {
	for name, b := range o.backends {
		refusing := map[string]bool{}
		for at, seen := range o.sights {
			if at.service == name && seen.handshake != nil {
				refusing[at.pod] = true
			}
		}
		for _, pod := range b.pods {
			if pod.DeletionTimestamp == nil && (!isReady(&pod) || refusing[pod.Name]) && len(b.troubles) < maxTroubledPods {
				b.troubles[pod.Name] = trouble{event: in.latestWarning(ctx, &pod), lastLog: in.lastLog(ctx, &pod)}
			}
		}
	}
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// latestWarning prefers the library's Events to kubelet's, which only say that a probe failed.
func (in *Inspector) latestWarning(ctx context.Context, pod *corev1.Pod) *corev1.Event {
	about := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
	list, err := in.typed.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	if err != nil || len(list.Items) == 0 {
		return nil
	}
	events := list.Items
	if ours := slices.DeleteFunc(slices.Clone(events), func(e corev1.Event) bool { return !fromLibrary(&e) }); len(ours) > 0 {
		events = ours
	}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	return &events[len(events)-1]
}

func fromLibrary(event *corev1.Event) bool {
	// WebhooksUnproved only sums up the Events that carry a code.
	return event.Source.Component == kube.FieldManager && event.Reason != "WebhooksUnproved"
}

func lastSeen(event corev1.Event) time.Time {
	if event.LastTimestamp.IsZero() {
		return event.EventTime.Time
	}
	return event.LastTimestamp.Time
}

func (in *Inspector) lastLog(ctx context.Context, pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Ready || status.State.Terminated == nil && status.LastTerminationState.Terminated == nil {
			continue
		}
		text, err := in.typed.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
			Container: status.Name, Previous: status.State.Terminated == nil,
			TailLines: ptr.To[int64](lastLogLines), LimitBytes: ptr.To[int64](lastLogBytes),
		}).DoRaw(ctx)
		if err == nil {
			return string(text)
		}
	}
	return ""
}

// exits are the errors with which a stock webhook server stops. Only the
// matching words are quoted, for the rest of a log may be private.
var exits = []struct {
	pattern    *regexp.Regexp
	reason     diagnosis.Reason
	cause, fix string
}{
	{
		regexp.MustCompile(`open \S+\.(crt|key|pem): no such file or directory`), diagnosis.CertificateMissing,
		"its certificate is missing", "mount the certificate's Secret at that path, or turn webhooks off with ENABLE_WEBHOOKS=false and remove the entries",
	},
	{
		regexp.MustCompile(`tls: private key (type )?does not match public key`), diagnosis.KeyMismatch,
		"its key belongs to another certificate", "issue the pair again, and write both halves at once",
	},
	{
		regexp.MustCompile(`tls: failed to (find|parse) [\w ]+`), diagnosis.CertificateInvalid,
		"its certificate cannot be read", "put a PEM certificate and key into the Secret",
	},
	{
		regexp.MustCompile(`listen tcp \S+ bind: address already in use`), diagnosis.PortTaken,
		"a port is taken", "pick a free port; with hostNetwork it must be free on the node",
	},
}

// explain says why the pod is stuck, or returns nil.
func (t trouble) explain(pod string) *diagnosis.Finding {
	for _, exit := range exits {
		if words := exit.pattern.FindString(t.lastLog); words != "" {
			return &diagnosis.Finding{
				Reason: exit.reason, Cause: fmt.Sprintf("pod %s exits because %s", pod, exit.cause), Evidence: "its log says: " + words, Fix: exit.fix,
			}
		}
	}
	if t.event != nil && fromLibrary(t.event) {
		return &diagnosis.Finding{
			Reason: diagnosis.Reason(t.event.Reason), Cause: fmt.Sprintf("pod %s reports %s", pod, t.event.Reason),
			Evidence: "its latest Event says: " + t.event.Message, Fix: "follow the Event",
		}
	}
	return nil
}

// describe says in a few words why a pod is not ready.
func (t trouble) describe(pod *corev1.Pod) string {
	state := "not ready"
	if pod.DeletionTimestamp != nil {
		state = "terminating"
	} else if pod.Status.Phase == corev1.PodPending {
		state = "pending"
	}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			state += ", " + waiting.Reason
		}
	}
	if t.event != nil && !fromLibrary(t.event) {
		state += fmt.Sprintf(" (%s: %s)", t.event.Reason, t.event.Message)
	}
	return fmt.Sprintf("pod %s is %s", pod.Name, state)
}
