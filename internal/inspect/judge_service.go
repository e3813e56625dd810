package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/gate"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// leftOpenAfter is twice the library's default limit, to allow for clocks that differ.
const leftOpenAfter = time.Minute

// judgeService finds the faults that show in the objects alone.
func (j judge) judgeService(s *sheet, e entry) {
	const stage = diagnosis.StageService
	b, routed := j.backends[e.Service], len(j.witnesses[e.route()]) > 0
	s.add(severityIf(!routed && !j.anyFailure(e), Gap), stage, b.unread)
	if b.service == nil {
		if b.unread == nil {
			s.add(Fault, stage, webhooks.MissingService(e.Service))
		}
		return
	}
	s.add(Warning, stage, j.leftOpen(b.service))
	blocksPods, blocksEndpoints := j.blocksPods(e, b), e.BlocksOwnEndpoints(j.namespace(e.Service.Namespace), b.service)

	port, unusable := webhooks.ResolvePort(b.service, e.Port)
	if unusable = cmp.Or(unusable, webhooks.Headless(b.service)); unusable != nil {
		// Some API servers can use such a Service, and a call that passed shows it.
		// A default one can use an ExternalName, so there it takes a call that failed.
		mayWork := b.service.Spec.Type == corev1.ServiceTypeExternalName && !j.anyFailure(e)
		s.add(severityIf(!routed && !mayWork, Fault), stage, unusable)
		return
	}
	if b.unread != nil || len(routable(b.behind(e.Port))) > 0 {
		s.add(Warning, diagnosis.StageTrust, blocksPods)
		s.add(Warning, diagnosis.StageTrust, blocksEndpoints)
		return
	}
	s.add(severityIf(len(b.pods) == 0, Fault), diagnosis.StageTrust, blocksPods)
	s.add(Fault, diagnosis.StageTrust, blocksEndpoints)
	s.add(Fault, stage, misdirected(b, port))
	for _, pod := range slices.Sorted(maps.Keys(b.troubles)) {
		s.add(Fault, diagnosis.StageListener, b.troubles[pod].explain(pod))
	}
	s.add(Fault, stage, noEndpoints(e.Service, b))
}

func (j judge) anyFailure(e entry) bool { return j.calls[e.id()].failure != nil }

func (j judge) leftOpen(service *corev1.Service) *diagnosis.Finding {
	ownership := gate.OwnershipOf(service)
	if !ownership.Opened() || j.at.Sub(ownership.HeldSince) < leftOpenAfter {
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ServiceLeftOpen,
		Cause:    fmt.Sprintf("Service %s/%s was opened for a proof and not released, so unready pods get calls", service.Namespace, service.Name),
		Evidence: "the field manager webhookready has held spec.publishNotReadyAddresses since " + ownership.HeldSince.UTC().Format(time.RFC3339),
		Fix: fmt.Sprintf(`start a pod that uses the library, or run: kubectl -n %s patch service %s --type merge -p '{"spec":{"publishNotReadyAddresses":null}}'`,
			service.Namespace, service.Name),
	}
}

func (j judge) blocksPods(e entry, b *backend) *diagnosis.Finding {
	namespace := j.namespace(e.Service.Namespace)
	for _, deployment := range b.deployments {
		if fault := e.BlocksOwnPods(namespace, deployment.Spec.Template.Labels); fault != nil {
			return fault
		}
	}
	if len(b.pods) > 0 {
		return e.BlocksOwnPods(namespace, b.pods[0].Labels)
	}
	return nil
}

// misdirected finds a selector or a named targetPort that misses the pod it was meant for.
func misdirected(b *backend, port corev1.ServicePort) *diagnosis.Finding {
	if len(b.pods) == 0 {
		if len(b.deployments) > 0 || len(b.strangers) == 0 {
			return nil
		}
		score := func(pod corev1.Pod) int { return likeness(b.service, pod.Labels, pod.Spec) }
		nearest := slices.MaxFunc(b.strangers, func(x, y corev1.Pod) int { return score(x) - score(y) })
		if score(nearest) == 0 {
			return nil
		}
		return webhooks.NotSelected(b.service, nearest.Name, nearest.Labels)
	}
	if port.TargetPort.Type != intstr.String {
		return nil
	}
	var names []string
	for _, pod := range b.pods {
		for _, declared := range declaredPorts(pod.Spec) {
			if declared.Name == port.TargetPort.StrVal {
				return nil
			}
			names = append(names, fmt.Sprintf("%s (%d)", cmp.Or(declared.Name, "unnamed"), declared.ContainerPort))
		}
	}
	slices.Sort(names)
	return &diagnosis.Finding{
		Reason:   diagnosis.TargetPortMismatch,
		Cause:    fmt.Sprintf("Service %s/%s forwards to a port named %s, which its pods lack", b.service.Namespace, b.service.Name, port.TargetPort.StrVal),
		Evidence: "the pods' ports are " + plaintext.List(slices.Compact(names)),
		Fix:      "make the Service's targetPort and the name of the container's port agree",
	}
}

func noEndpoints(name types.NamespacedName, b *backend) *diagnosis.Finding {
	var seen []string
	for _, pod := range b.pods {
		if !isReady(&pod) || pod.DeletionTimestamp != nil {
			seen = append(seen, b.troubles[pod.Name].describe(&pod))
		}
	}
	for _, deployment := range b.deployments {
		if ptr.Deref(deployment.Spec.Replicas, 1) == 0 {
			seen = append(seen, fmt.Sprintf("Deployment %s is scaled to 0", deployment.Name))
		}
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
				seen = append(seen, fmt.Sprintf("Deployment %s cannot create pods: %s", deployment.Name, condition.Message))
			}
		}
	}
	if len(seen) == 0 {
		seen = []string{"its EndpointSlices list no ready address for the port"}
	}
	return &diagnosis.Finding{
		Reason: diagnosis.NoEndpoints, Cause: fmt.Sprintf("Service %s has no ready endpoint", name),
		Evidence: plaintext.List(seen), Fix: "get a pod that the Service selects running and ready",
	}
}

// rollouts reports the pods that are still to come or to go.
func (j judge) rollouts() (findings []*diagnosis.Finding) {
	incomplete := func(cause, evidence string) {
		findings = append(findings, &diagnosis.Finding{
			Reason: diagnosis.RolloutIncomplete, Cause: cause, Evidence: evidence, Fix: "wait; if it stalls, check the newest pods",
		})
	}
	deployments := slices.Clone(j.deployments)
	for _, e := range j.entries {
		b := j.backends[e.Service]
		if b == nil {
			continue
		}
		deployments = append(deployments, b.deployments...)
		for _, endpoint := range b.behind(e.Port) {
			seen := j.sights[socketOf(e, endpoint)]
			// The API server keeps its connections to a pod that has left the Service.
			if endpoint.Terminating && (endpoint.Serving || seen.proxied()) {
				incomplete(fmt.Sprintf("pod %s is terminating, and may still get calls", endpoint), "it is listed behind Service "+e.Service.String())
			} else if !endpoint.Terminating && !endpoint.Serving && gate.OwnershipOf(b.service).Opened() {
				incomplete(fmt.Sprintf("pod %s is not ready yet", endpoint), "Service "+e.Service.String()+" is open for its proof")
			}
		}
	}
	for _, d := range deployments {
		wanted, status := ptr.Deref(d.Spec.Replicas, 1), d.Status
		if status.ObservedGeneration < d.Generation || status.UpdatedReplicas < wanted ||
			status.Replicas > status.UpdatedReplicas || status.AvailableReplicas < status.UpdatedReplicas {
			incomplete(fmt.Sprintf("the rollout of Deployment %s/%s is not complete", d.Namespace, d.Name),
				fmt.Sprintf("%s wanted, %d exist, %d are up to date, %d are available",
					count(int(wanted), "pod"), status.Replicas, status.UpdatedReplicas, status.AvailableReplicas))
		}
	}
	return findings
}

// workloadOf names what made a pod, alike for every revision of a Deployment.
func workloadOf(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	for _, owner := range pod.OwnerReferences {
		if ptr.Deref(owner.Controller, false) {
			return strings.TrimSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		}
	}
	return pod.Name
}
