package envtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/internal/plaintext"
)

// maxProbeBody is as much of a probe's reply as is worth showing.
const maxProbeBody = 1024

// probeLoop keeps the pod's Ready condition in step with run, until run ends.
func (p *Pod) probeLoop(run *process) {
	spec := ptr.Deref(p.container.ReadinessProbe, corev1.Probe{})
	path := "/readyz"
	if spec.HTTPGet != nil {
		path = "/" + strings.TrimPrefix(spec.HTTPGet.Path, "/")
	}
	threshold := cmp.Or(p.options.FailureThreshold, spec.FailureThreshold, 3)
	prober := &http.Client{
		Timeout:   time.Duration(cmp.Or(spec.TimeoutSeconds, 1)) * time.Second,
		Transport: &http.Transport{DisableKeepAlives: true},
	}
	report := func(ready bool) {
		if ready == p.Ready() {
			return
		}
		if err := p.report(p.env.tasks.ctx, run, ready); err != nil && p.env.tasks.ctx.Err() == nil {
			log.Error(err, "Cannot report readiness", "pod", p.name)
		}
	}

	ticker := time.NewTicker(p.options.ProbePeriod)
	defer ticker.Stop()
	var failures int32
	for {
		passed, reply := probe(run.alive, prober, "http://"+run.probeAddress()+path)
		p.mu.Lock()
		p.lastProbe = reply
		p.mu.Unlock()
		if passed {
			failures = 0
			report(true)
		} else if failures++; failures >= threshold && run.alive.Err() == nil {
			report(false)
		}
		select {
		case <-ticker.C:
		case <-run.alive.Done():
			if errors.Is(context.Cause(run.alive), errExited) {
				report(false) // After a kill, whoever killed it reports.
			}
			return
		}
	}
}

func probe(ctx context.Context, prober *http.Client, url string) (passed bool, reply string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false, err.Error()
	}
	response, err := prober.Do(request)
	if err != nil {
		return false, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxProbeBody))
	return response.StatusCode < http.StatusBadRequest, response.Status + " " + plaintext.Line(strings.TrimSpace(string(body)), maxProbeBody)
}

// report writes the pod's status, unless run has been replaced or is too dead to be ready.
func (p *Pod) report(ctx context.Context, run *process, ready bool) error {
	p.reporting.Lock()
	defer p.reporting.Unlock()
	if run != p.current() || ready && run.alive.Err() != nil {
		return nil
	}
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": p.status(run, ready)})
	if err != nil {
		return err
	}
	_, err = p.env.clientset.CoreV1().Pods(p.name.Namespace).Patch(ctx, p.name.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if apierrors.IsNotFound(err) {
		ready = false
	} else if err != nil {
		return fmt.Errorf("writing the status of pod %s: %w", p, err)
	}
	p.setReady(ready)
	return nil
}

func (p *Pod) setReady(ready bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ready = ready
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Pod) status(run *process, ready bool) corev1.PodStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	condition := corev1.ConditionFalse
	if ready {
		condition = corev1.ConditionTrue
	}
	now := metav1.Now()
	return corev1.PodStatus{
		Phase:     corev1.PodRunning,
		StartTime: &p.processes[0].started,
		PodIP:     p.ip.String(),
		PodIPs:    []corev1.PodIP{{IP: p.ip.String()}},
		Conditions: []corev1.PodCondition{
			{Type: corev1.ContainersReady, Status: condition, LastTransitionTime: now},
			{Type: corev1.PodReady, Status: condition, LastTransitionTime: now},
		},
		ContainerStatuses: []corev1.ContainerStatus{{
			Name: p.container.Name, Image: p.container.Image, Ready: ready, RestartCount: int32(len(p.processes) - 1),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: run.started}},
		}},
	}
}

// condition explains the pod's readiness.
func (p *Pod) condition() string {
	select {
	case <-p.Done():
		return fmt.Sprintf("its Main returned %v", p.Err())
	default:
		p.mu.Lock()
		defer p.mu.Unlock()
		return "last probe: " + p.lastProbe
	}
}

func (e *Environment) watchDeletions() error {
	return onChange(e.informers.Core().V1().Pods().Informer(), func(changed client.Object, gone bool) {
		object := changed.(*corev1.Pod)
		if pod := e.network.podFor(object); pod != nil && (gone || object.DeletionTimestamp != nil) {
			grace := time.Duration(ptr.Deref(object.DeletionGracePeriodSeconds, 0)) * time.Second
			pod.terminating.Do(func() { e.tasks.start(func() { pod.terminate(grace) }) })
		}
	})
}

func (p *Pod) terminate(grace time.Duration) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	run, ctx := p.current(), p.env.tasks.ctx
	if grace > 0 {
		run.terminate()
		sleep(run.alive, grace)
	}
	run.kill()
	err := settle(ctx, "the API server to remove the pod", func(ctx context.Context) (bool, error) {
		return p.remove(ctx) == nil, nil
	})
	if err != nil && ctx.Err() == nil {
		log.Error(err, "Cannot finish a deletion", "pod", p.name)
	}
	p.reporting.Lock()
	defer p.reporting.Unlock()
	p.setReady(false)
	close(p.gone)
}

func (p *Pod) remove(ctx context.Context) error {
	p.env.network.detach(p)
	return p.deleteObject(ctx, client.GracePeriodSeconds(0))
}

func (p *Pod) deleteObject(ctx context.Context, options ...client.DeleteOption) error {
	object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.name.Namespace, Name: p.name.Name}}
	return client.IgnoreNotFound(p.env.builtin.Delete(ctx, object, options...))
}
