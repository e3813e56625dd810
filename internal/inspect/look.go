package inspect

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/tunnel"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

const (
	// podPatience bounds each step of a look at a pod.
	podPatience = 5 * time.Second
	// maxStatusSize is far beyond any Status of the API server.
	maxStatusSize = 64 << 10
)

// visit is what to find out about one socket.
type visit struct {
	socket
	uid   types.UID
	paths []string
	// declared has the pod's other ports.
	declared []int32
	sight    *sight
}

// look examines every pod behind the entries' Services. It sends no review:
// a TLS handshake shows the certificate, and a request without a body shows
// whether a path has a handler.
func (in *Inspector) look(ctx context.Context, o *observation) map[socket]*sight {
	visits, sights := map[socket]*visit{}, map[socket]*sight{}
	tunnels := map[types.NamespacedName]func() (*tunnel.Tunnel, error){}
	var opened sync.Map
	for _, e := range o.entries {
		if e.URL != "" {
			continue // It may be anywhere, and is not ours to dial.
		}
		b := o.backends[e.Service]
		for _, endpoint := range b.behind(e.Port) {
			if endpoint.Pod == "" {
				continue
			}
			at := socketOf(e, endpoint)
			if visits[at] == nil {
				sights[at] = &sight{served: map[string]bool{}}
				visits[at] = &visit{socket: at, uid: endpoint.PodUID, sight: sights[at], declared: otherPorts(b.pod(endpoint.Pod), endpoint.Port)}
			}
			if !slices.Contains(visits[at].paths, e.Path) {
				visits[at].paths = append(visits[at].paths, e.Path)
			}
			if pod := at.podName(); tunnels[pod] == nil {
				tunnels[pod] = sync.OnceValues(func() (*tunnel.Tunnel, error) {
					ctx, cancel := context.WithTimeout(ctx, podPatience)
					defer cancel()
					t, err := tunnel.Open(ctx, in.config, in.rest.Get().AbsPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "portforward").URL())
					if err == nil {
						opened.Store(pod, t)
					}
					return t, err
				})
			}
		}
	}
	inParallel(slices.Collect(maps.Values(visits)), func(v *visit) { in.visit(ctx, v, tunnels[v.podName()]) })
	for _, t := range opened.Range {
		t.(*tunnel.Tunnel).Close()
	}
	return sights
}

func (s socket) podName() types.NamespacedName {
	return types.NamespacedName{Namespace: s.service.Namespace, Name: s.pod}
}

func otherPorts(pod *corev1.Pod, except int32) (ports []int32) {
	if pod == nil {
		return nil
	}
	for _, port := range declaredPorts(pod.Spec) {
		if port.ContainerPort != except && port.Protocol == corev1.ProtocolTCP {
			ports = append(ports, port.ContainerPort)
		}
	}
	return ports
}

func (in *Inspector) visit(ctx context.Context, v *visit, open func() (*tunnel.Tunnel, error)) {
	var forward *tunnel.Tunnel
	together(func() { in.reach(ctx, v) }, func() {
		var err error
		if forward, err = open(); err == nil {
			err = v.shakeHands(ctx, forward)
		}
		if err != nil {
			v.sight.unforwarded = unavailable(err, v.socket, "portforward", kube.VerbCreate)
		}
	})
	if len(v.sight.chain) > 0 && v.sight.proxy != nil && !unanswered(v.sight.proxy) {
		in.reach(ctx, v) // The server may have started between the two.
	}

	switch {
	case v.sight.unforwarded == nil && v.sight.handshake == nil:
		// The chain was taken above, and is verified for each entry by the judge.
		config := &tls.Config{InsecureSkipVerify: true, ServerName: webhooks.ServerName(v.service)}
		transport := &http.Transport{DialContext: forward.Dial, TLSClientConfig: config, MaxConnsPerHost: 2}
		defer transport.CloseIdleConnections()
		in.askPaths(v, func(method, path string) (int, error) {
			status, _, err := ask(ctx, transport, method, "https://"+net.JoinHostPort(config.ServerName, strconv.Itoa(int(v.port)))+path)
			return status, err
		})
	case v.sight.proxied():
		in.askPaths(v, func(method, path string) (int, error) { return in.askByProxy(ctx, v.socket, method, path) })
	}
}

// reach asks for the root, since a request to a webhook's path may leave a line in its log.
func (in *Inspector) reach(ctx context.Context, v *visit) {
	err := hedge(ctx, in.hedging, func(ctx context.Context) error {
		_, err := in.askByProxy(ctx, v.socket, http.MethodGet, "/")
		return err
	}, func(err error) bool { return err == nil })
	v.sight.proxy = err
	if refusal := new(proxyRefusal); errors.As(err, &refusal) || err != nil && ctx.Err() != nil {
		v.sight.proxy, v.sight.unproxied = nil, unavailable(err, v.socket, "proxy", kube.VerbGet)
	}
}

// shakeHands returns an error only if the tunnel failed or ctx ended, which say nothing about the pod.
func (v *visit) shakeHands(ctx context.Context, forward *tunnel.Tunnel) error {
	to := func(port int32) selfprobe.Target {
		return selfprobe.Target{
			Address: net.JoinHostPort(v.pod, strconv.Itoa(int(port))), ServerName: webhooks.ServerName(v.service),
			Insecure: true, Dial: forward.Dial, Timeout: podPatience,
		}
	}
	chain, err := selfprobe.Handshake(ctx, to(v.port))
	if errors.Is(err, tunnel.ErrBroken) || err != nil && ctx.Err() != nil {
		return err
	}
	v.sight.chain, v.sight.handshake = chain, err
	if diagnosis.ReasonOf(err) != diagnosis.ConnectionRefused {
		return nil
	}
	for _, port := range v.declared {
		if chain, _ := selfprobe.Handshake(ctx, to(port)); len(chain) > 0 && chain[0].VerifyHostname(webhooks.ServerName(v.service)) == nil {
			v.sight.otherPort = port
		}
	}
	return nil
}

func (in *Inspector) askPaths(v *visit, ask func(method, path string) (status int, err error)) {
	type handler struct {
		pod  types.UID
		port int32
		path string
	}
	var lock sync.Mutex
	inParallel(v.paths, func(path string) {
		// Handlers do not go away, so a wait asks a pod for each only until it is there.
		key := handler{v.uid, v.port, path}
		if _, served := in.handlers.Load(key); !served {
			status, err := ask(http.MethodGet, path)
			if status == http.StatusNotFound {
				// Some routers say 404 for the wrong method.
				status, err = ask(http.MethodPost, path)
			}
			if err != nil {
				return
			}
			if status != http.StatusNotFound {
				in.handlers.Store(key, true)
			}
		}
		lock.Lock()
		defer lock.Unlock()
		_, v.sight.served[path] = in.handlers.Load(key)
	})
}

// ask follows no redirect: the pod must not steer the user's credentials.
func ask(ctx context.Context, transport http.RoundTripper, method, url string) (status int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, podPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, http.NoBody)
	if err != nil {
		return 0, nil, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, _ = io.ReadAll(io.LimitReader(response.Body, maxStatusSize))
	return response.StatusCode, body, nil
}

// gatewayCodes are what the API server, or a gateway in front of it, answers without asking the pod.
var gatewayCodes = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusTooManyRequests,
	http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

var errMaybeGateway = errors.New("the reply may not be the pod's")

// proxyRefusal means that the API server may not have tried to reach the pod.
type proxyRefusal struct{ error }

func (r *proxyRefusal) Unwrap() error { return r.error }

func (in *Inspector) askByProxy(ctx context.Context, at socket, method, path string) (int, error) {
	location := in.rest.Get().AbsPath("/api/v1/namespaces", at.service.Namespace, "pods", fmt.Sprintf("https:%s:%d", at.pod, at.port), "proxy").URL()
	location.Path, location.RawQuery = location.Path+path, ""
	code, body, err := ask(ctx, in.transport, method, location.String())
	if errors.Is(err, context.DeadlineExceeded) {
		return 0, fmt.Errorf("the API server's pod proxy timed out: %w", err)
	} else if err != nil {
		return 0, &proxyRefusal{err}
	}
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		switch err := (&apierrors.StatusError{ErrStatus: status}); {
		case fromWebhook(err):
			return 0, &proxyRefusal{err}
		case code == http.StatusServiceUnavailable || code == http.StatusInternalServerError:
			return 0, err
		case status.Details != nil && status.Details.Kind == kube.Pods.Plural, code == http.StatusBadRequest, code == http.StatusTooManyRequests:
			return 0, &proxyRefusal{err}
		}
	}
	if slices.Contains(gatewayCodes, code) {
		return 0, &proxyRefusal{fmt.Errorf("%d %s: %w", code, http.StatusText(code), errMaybeGateway)}
	}
	return code, nil // A webhook server that is itself an API server answers with a Status.
}

func unavailable(err error, at socket, subresource string, verb kube.Verb) *diagnosis.Finding {
	query := kube.Query{Resource: kube.Resource{Version: "v1", Plural: "pods/" + subresource}, Namespace: at.service.Namespace}
	if fromWebhook(err) {
		return &diagnosis.Finding{
			Reason: diagnosis.APIUnavailable, Cause: fmt.Sprintf("a webhook stopped the request to %s %s", verb, query), Evidence: err.Error(),
			Fix: "mend that webhook, or take CONNECT out of its rules", Err: err,
		}
	}
	finding := kube.Explain(err, query, verb)
	if errors.Is(err, errMaybeGateway) {
		finding.Fix = "unless the pod itself answers so, check the credentials, and that any gateway to the API server allows pods/proxy"
	} else if finding.Reason == diagnosis.APIUnavailable {
		finding.Fix = "check that the pod runs, and that the API server can reach its node"
	}
	return finding
}
