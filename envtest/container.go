package envtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

const (
	tokenLifetime = 24 * time.Hour
	// exitLinger lets the last bytes of a process that exits reach their readers.
	exitLinger = 200 * time.Millisecond
)

var errExited = errors.New("the process exited")

// Main is a pod's program. Its context ends where a process would get SIGTERM.
// It is called anew for each restart, and must return once its context ends.
type Main func(ctx context.Context, container Container) error

// Container is what a [Main] gets in place of flags, mounts and a network.
type Container struct {
	// Pod names the pod.
	Pod types.NamespacedName
	// Config holds a token of the pod's ServiceAccount, bound to the pod.
	Config *rest.Config
	// Manager has the address that kubelet probes, no metrics server, and what
	// lets several managers share a process.
	Manager manager.Options
	// Webhook has the certificate directory and the real port that stands for
	// [PodOptions.WebhookPort]. As in a pod, it binds every address.
	Webhook webhook.Options
	// Dial reaches ClusterIPs and pod IPs, and nothing else. It is for readiness.Options.Dial.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// process is one run of a pod's Main. A goroutine cannot be killed, so a killed
// process loses every connection and then shuts down unheard. It holds its
// ports meanwhile, which is why each process has its own.
type process struct {
	pod                    *Pod
	webhookPort, probePort reservedPort

	started metav1.Time

	// alive lasts as long as the process has a network.
	alive context.Context
	end   context.CancelCauseFunc
	// running is Main's context.
	running   context.Context
	terminate context.CancelFunc

	// exited is closed, after err is set, when Main returns.
	exited chan struct{}
	err    error
}

func newProcess(pod *Pod) (*process, error) {
	p := &process{pod: pod, started: metav1.Now(), exited: make(chan struct{})}
	var err error
	if p.webhookPort, err = reservePort(); err != nil {
		return nil, fmt.Errorf("reserving a port: %w", err)
	}
	if p.probePort, err = reservePort(); err != nil {
		p.webhookPort.release()
		return nil, fmt.Errorf("reserving a port: %w", err)
	}
	p.alive, p.end = context.WithCancelCause(pod.env.tasks.ctx)
	p.running, p.terminate = context.WithCancel(p.alive)
	return p, nil
}

// start runs Main. If it cannot, the process counts as having exited.
func (p *process) start(ctx context.Context) error {
	container, err := p.container(ctx)
	if err == nil && !p.pod.env.tasks.start(func() { p.exit(p.pod.main(p.running, container)) }) {
		err = errStopped
	}
	if err != nil {
		p.abort(err)
	}
	return err
}

func (p *process) kill() { p.end(nil) }

func (p *process) abort(err error) {
	p.kill()
	p.exit(err)
}

func (p *process) exit(err error) {
	p.err = err
	close(p.exited)
	sleep(p.alive, exitLinger)
	p.end(errExited)
	p.webhookPort.release()
	p.probePort.release()
}

func (p *process) container(ctx context.Context) (Container, error) {
	pod := p.pod
	token, err := pod.env.clientset.CoreV1().ServiceAccounts(pod.name.Namespace).CreateToken(ctx, pod.serviceAccount,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: ptr.To(int64(tokenLifetime.Seconds())),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.name.Name, UID: pod.uid},
		}}, metav1.CreateOptions{})
	if err != nil {
		return Container{}, fmt.Errorf("getting a token for ServiceAccount %s: %w", pod.serviceAccount, err)
	}
	restConfig := rest.AnonymousClientConfig(pod.env.Config)
	restConfig.BearerToken, restConfig.Dial = token.Status.Token, p.dialAPIServer
	return Container{
		Pod:    pod.name,
		Config: restConfig,
		Manager: manager.Options{
			HealthProbeBindAddress:  p.probeAddress(),
			Metrics:                 metricsserver.Options{BindAddress: "0"},
			Controller:              config.Controller{SkipNameValidation: ptr.To(true)},
			LeaderElectionNamespace: pod.name.Namespace,
		},
		Webhook: webhook.Options{Port: p.webhookPort.number, CertDir: pod.operator.CertDir},
		Dial:    p.dialCluster,
	}, nil
}

func (p *process) probeAddress() string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.probePort.number))
}

func (p *process) dialCluster(ctx context.Context, _, address string) (net.Conn, error) {
	return p.dial(ctx, func(ctx context.Context) (*circuit, error) { return p.pod.env.network.connect(ctx, p.pod, address) })
}

func (p *process) dialAPIServer(ctx context.Context, network, address string) (net.Conn, error) {
	return p.dial(ctx, func(ctx context.Context) (*circuit, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if err := p.pod.api.pass(ctx); err != nil {
			return nil, dialError(nil, err)
		}
		server, err := (&net.Dialer{}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &circuit{server: server, link: &p.pod.api, serverAlive: p.pod.env.tasks.ctx}, nil
	})
}

func (p *process) dial(ctx context.Context, connect func(context.Context) (*circuit, error)) (net.Conn, error) {
	if p.alive.Err() != nil {
		return nil, dialError(nil, syscall.ENETDOWN)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()

	circuit, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	near, far, err := socketPair()
	if err == nil && !p.pod.env.tasks.start(func() { circuit.relay(p.alive, far) }) {
		_, _, err = near.Close(), far.Close(), errStopped
	}
	if err != nil {
		_ = circuit.server.Close()
		return nil, err
	}
	return near, nil
}
