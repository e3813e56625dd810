package envtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

const (
	// nodeName makes deletion graceful: a pod on no node is removed at once.
	nodeName              = "envtest"
	defaultServiceAccount = "default"
	defaultProbePeriod    = 100 * time.Millisecond
)

// PodOptions adjusts one pod. The zero value suits a kubebuilder project.
type PodOptions struct {
	// WebhookPort is the port that the manifests believe the server to listen
	// on. Only a targetPort that resolves to it reaches the pod. Default 9443.
	WebhookPort int32
	// ProbePeriod replaces the readiness probe's period and initial delay, which
	// are too slow for tests. Default 100 ms.
	ProbePeriod time.Duration
	// FailureThreshold is how many probes in a row must fail to make a Ready pod
	// unready. It defaults to that of the manifest's probe, or else 3.
	FailureThreshold int32
	// Edit changes the Pod object before it is created.
	Edit func(*corev1.Pod)
}

// Pod is a Pod object whose first container is a [Main] in this process.
// Deleting the object through the API terminates it, as kubelet would. A Main
// that returns is not restarted unasked.
type Pod struct {
	env      *Environment
	operator *Operator
	main     Main
	options  PodOptions
	api      link

	name           types.NamespacedName
	uid            types.UID
	ip             netip.Addr
	serviceAccount string
	container      corev1.Container

	// lifecycle keeps restarts and termination apart.
	lifecycle   sync.Mutex
	terminating sync.Once
	gone        chan struct{}
	// reporting keeps the writes of the status in order.
	reporting sync.Mutex

	mu        sync.Mutex
	processes []*process
	ready     bool
	lastProbe string
	changed   chan struct{}
}

// StartPod creates a pod from the Deployment's template and starts main in it.
// It does not wait for Ready, and the pod outlives ctx.
func (o *Operator) StartPod(ctx context.Context, main Main, options PodOptions) (*Pod, error) {
	if main == nil || options.WebhookPort < 0 || options.ProbePeriod < 0 || options.FailureThreshold < 0 {
		return nil, errors.New("a pod needs a Main, and options that are not negative")
	}
	options.WebhookPort = cmp.Or(options.WebhookPort, int32(webhook.DefaultPort))
	options.ProbePeriod = cmp.Or(options.ProbePeriod, defaultProbePeriod)

	template := o.deployment.Spec.Template.DeepCopy()
	object := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	// Named as a ReplicaSet would name it.
	object.Namespace, object.GenerateName, object.Spec.NodeName = o.Namespace, o.deployment.Name+"-5d8f7c9b64-", nodeName
	if options.Edit != nil {
		options.Edit(object)
	}
	// envtest turns off the admission plugin that would fill this in.
	object.Spec.ServiceAccountName = cmp.Or(object.Spec.ServiceAccountName, object.Spec.DeprecatedServiceAccount, defaultServiceAccount)
	if err := o.env.builtin.Create(ctx, object); err != nil {
		return nil, fmt.Errorf("creating the pod: %w", err)
	}
	p := &Pod{
		env: o.env, operator: o, main: main, options: options,
		name: client.ObjectKeyFromObject(object), uid: object.UID, container: object.Spec.Containers[0],
		serviceAccount: object.Spec.ServiceAccountName,
		gone:           make(chan struct{}), changed: make(chan struct{}), lastProbe: "not probed yet",
	}
	if err := p.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting pod %s: %w", p, err), p.remove(context.WithoutCancel(ctx)))
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pods = append(o.pods, p)
	return p, nil
}

func (p *Pod) start(ctx context.Context) error {
	if p.serviceAccount == defaultServiceAccount { // No controller here creates it.
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: p.name.Namespace, Name: p.serviceAccount}}
		if err := client.IgnoreAlreadyExists(p.env.builtin.Create(ctx, account)); err != nil {
			return err
		}
	}
	first, err := newProcess(p)
	if err != nil {
		return err
	}
	p.processes = []*process{first}
	if err = p.env.network.attach(p); err == nil {
		err = p.report(ctx, first, false)
	}
	if err != nil {
		first.abort(err)
		return err
	}
	if err := first.start(ctx); err != nil {
		return err
	}
	p.env.tasks.start(func() { p.probeLoop(first) })
	return nil
}

// Name returns the namespace and name of the Pod object.
func (p *Pod) Name() types.NamespacedName { return p.name }

// String returns namespace/name.
func (p *Pod) String() string { return p.name.String() }

// GoString keeps Gomega from reading a running pod's fields when it prints one.
func (p *Pod) GoString() string { return p.String() }

// Ready reports the Ready condition that the Pod object has.
func (p *Pod) Ready() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ready
}

// WaitReady returns the moment the pod is Ready. It fails early if Main returns.
func (p *Pod) WaitReady(ctx context.Context) error {
	for {
		p.mu.Lock()
		ready, changed := p.ready, p.changed
		p.mu.Unlock()
		if ready {
			return nil
		}
		select {
		case <-changed:
		case <-p.Done():
			return fmt.Errorf("pod %s will not become Ready: %s", p, p.condition())
		case <-ctx.Done():
			return fmt.Errorf("pod %s is not Ready: %s: %w", p, p.condition(), context.Cause(ctx))
		}
	}
}

// Done is closed when the latest run of Main has returned.
func (p *Pod) Done() <-chan struct{} { return p.current().exited }

// Err returns what the latest run of Main returned, or nil while it runs.
func (p *Pod) Err() error {
	latest := p.current()
	select {
	case <-latest.exited:
		return latest.err
	default:
		return nil
	}
}

// SetAPIFault breaks or mends the pod's own access to the API server.
func (p *Pod) SetAPIFault(fault Fault) { p.api.set(fault) }

// Delete deletes the pod gracefully and waits until it is gone. Main's context
// ends, probes go on, and Main is killed if it outlasts the grace period.
func (p *Pod) Delete(ctx context.Context) error {
	if err := p.deleteObject(ctx); err != nil {
		return fmt.Errorf("deleting pod %s: %w", p, err)
	}
	select {
	case <-p.gone:
		return nil
	case <-p.env.tasks.ctx.Done():
		return errStopped
	case <-ctx.Done():
		return fmt.Errorf("waiting for pod %s to go: %w", p, context.Cause(ctx))
	}
}

// Kill is SIGKILL: Main loses the API server and all its connections before it
// can clean up. The Pod object stays, unready, until a Restart or Delete.
func (p *Pod) Kill(ctx context.Context) error {
	latest := p.current()
	latest.kill()
	return p.report(ctx, latest, false)
}

// Restart kills the container and runs Main again in the same pod. As on a real
// node, the new run can still see the old one's Ready, here for a probe period
// but at most a second. The pod is unready when Restart returns.
func (p *Pod) Restart(ctx context.Context) error {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	select {
	case <-p.gone:
		return fmt.Errorf("pod %s is deleted and cannot restart", p)
	default:
	}
	old := p.current()
	old.kill()
	next, err := newProcess(p)
	if err != nil {
		return err
	}
	p.mu.Lock()
	p.processes = append(p.processes, next)
	p.mu.Unlock()

	if err = p.report(ctx, next, p.Ready()); err == nil {
		err = p.waitUntilUnlisted(ctx, old.webhookPort.number)
	}
	if err != nil {
		next.abort(err)
		return err
	}
	if err := next.start(ctx); err != nil {
		return err
	}
	sleep(ctx, min(p.options.ProbePeriod, time.Second))
	defer p.env.tasks.start(func() { p.probeLoop(next) })
	return p.report(ctx, next, false)
}

// waitUntilUnlisted hides from a new process that the pod's real port has changed.
func (p *Pod) waitUntilUnlisted(ctx context.Context, port int) error {
	listsPort := func(slice *discoveryv1.EndpointSlice) bool {
		return len(slice.Endpoints) > 0 && slice.Endpoints[0].Addresses[0] == p.ip.String() &&
			slices.ContainsFunc(slice.Ports, func(listed discoveryv1.EndpointPort) bool { return int(ptr.Deref(listed.Port, 0)) == port })
	}
	return settle(ctx, "the EndpointSlices to follow the restart", func(context.Context) (bool, error) {
		return port == p.current().webhookPort.number || !slices.ContainsFunc(p.env.managedSlices(p.name.Namespace), listsPort), nil
	})
}

func (p *Pod) current() *process {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.processes[len(p.processes)-1]
}

// accept connects to the pod's port. The declared webhook port and the real
// one of every earlier process all mean the current one.
func (p *Pod) accept(ctx context.Context, port uint16, via *link) (*circuit, error) {
	p.mu.Lock()
	open := int32(port) == p.options.WebhookPort ||
		slices.ContainsFunc(p.processes, func(run *process) bool { return run.webhookPort.number == int(port) })
	p.mu.Unlock()
	latest := p.current()
	if !open || latest.alive.Err() != nil {
		return nil, syscall.ECONNREFUSED
	}
	server, err := dialAsPodIP(ctx, latest.webhookPort.number)
	if err != nil {
		return nil, err
	}
	return &circuit{server: server, link: via, serverAlive: latest.alive}, nil
}
