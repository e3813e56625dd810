package envtest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// dialTimeout ends a dial into a black hole whose caller has set no limit.
const dialTimeout = 30 * time.Second

// podRanges are reserved for documentation, since EndpointSlices refuse
// loopback. They are only ever looked up, never dialled.
var podRanges = [...][3]byte{{192, 0, 2}, {198, 51, 100}, {203, 0, 113}}

const (
	podsPerRange = 254
	maxPods      = len(podRanges) * podsPerRange
)

// network takes connections for ClusterIPs and pod IPs to loopback ports.
type network struct {
	mu         sync.Mutex
	zones      map[string]*zone
	clusterIPs map[netip.Addr]*zone
	pods       map[netip.Addr]*Pod
	nextPod    int
}

// zone holds the ways into one namespace.
type zone struct {
	fromAPIServer, fromPods Path
	noHairpin               atomic.Bool
}

func newNetwork() *network {
	return &network{zones: map[string]*zone{}, clusterIPs: map[netip.Addr]*zone{}, pods: map[netip.Addr]*Pod{}}
}

func (n *network) zone(namespace string) *zone {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.zones[namespace] == nil {
		n.zones[namespace] = &zone{}
	}
	return n.zones[namespace]
}

func (n *network) program(now time.Time, namespace string, table routes) {
	zone := n.zone(namespace)
	n.mu.Lock()
	defer n.mu.Unlock()
	zone.fromAPIServer.observe(now, table)
	zone.fromPods.observe(now, table)
	for address := range table {
		n.clusterIPs[address.Addr()] = zone
	}
}

// attach gives pod an IP. Addresses are reused as late as possible, for a proxy that lags may still name them.
func (n *network) attach(pod *Pod) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for range maxPods {
		prefix, host := podRanges[n.nextPod/podsPerRange], byte(n.nextPod%podsPerRange+1)
		n.nextPod = (n.nextPod + 1) % maxPods
		if ip := netip.AddrFrom4([4]byte{prefix[0], prefix[1], prefix[2], host}); n.pods[ip] == nil {
			pod.ip, n.pods[ip] = ip, pod
			return nil
		}
	}
	return fmt.Errorf("an environment holds at most %d pods: delete some first", maxPods)
}

func (n *network) detach(pod *Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pods[pod.ip] == pod {
		delete(n.pods, pod.ip)
	}
}

// lookUp returns the zone of a ClusterIP, or the pod at a pod IP.
func (n *network) lookUp(ip netip.Addr) (*zone, *Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.clusterIPs[ip], n.pods[ip]
}

// podFor returns the running pod that object stands for, or nil.
func (n *network) podFor(object *corev1.Pod) *Pod {
	ip, _ := netip.ParseAddr(object.Status.PodIP)
	if _, pod := n.lookUp(ip); pod != nil && pod.uid == object.UID {
		return pod
	}
	return nil
}

func (n *network) listeningPort(object *corev1.Pod, declared int32) int32 {
	if pod := n.podFor(object); pod != nil && declared == pod.options.WebhookPort {
		return int32(pod.current().webhookPort.number)
	}
	return declared
}

// connect opens a connection to a ClusterIP or pod IP for a pod or, if caller is nil, for the API server.
func (n *network) connect(ctx context.Context, caller *Pod, address string) (*circuit, error) {
	target, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("%q is not an IP and port, and the routed environment has no DNS", address)}
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	circuit, err := n.route(ctx, caller, target)
	if err != nil {
		return nil, dialError(net.TCPAddrFromAddrPort(target), err)
	}
	return circuit, nil
}

func (n *network) route(ctx context.Context, caller *Pod, target netip.AddrPort) (*circuit, error) {
	zone, pod := n.lookUp(target.Addr())
	switch {
	case pod == nil && zone == nil:
		return nil, syscall.EHOSTUNREACH
	case pod != nil && pod == caller:
		return pod.accept(ctx, target.Port(), &link{})
	case pod != nil:
		zone = pod.operator.zone
	}
	path := &zone.fromPods
	if caller == nil {
		path = &zone.fromAPIServer
	}
	if err := path.link.pass(ctx); err != nil {
		return nil, err
	}
	if pod != nil {
		return pod.accept(ctx, target.Port(), &path.link)
	}

	endpoints, programmed := path.routesAt(time.Now())[target]
	if !programmed {
		return nil, drop(ctx)
	}
	if len(endpoints) == 0 {
		return nil, syscall.ECONNREFUSED // kube-proxy's own rule.
	}
	target = endpoints[rand.IntN(len(endpoints))]
	if _, pod = n.lookUp(target.Addr()); pod == nil {
		return nil, syscall.EHOSTUNREACH
	}
	if pod == caller && zone.noHairpin.Load() {
		return nil, drop(ctx)
	}
	return pod.accept(ctx, target.Port(), &path.link)
}

func drop(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// dialError words err as a real dial of address would, with no trace of loopback.
func dialError(address net.Addr, err error) error {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		err = os.NewSyscallError("connect", errno)
	} else if errors.Is(err, context.DeadlineExceeded) {
		err = os.ErrDeadlineExceeded
	}
	return &net.OpError{Op: "dial", Net: "tcp", Addr: address, Err: err}
}
