//go:build linux

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// network holds ranges that are reserved for documentation and benchmarks.
type network struct {
	hosts, pods, services netip.Prefix
	// nodeSettings are under /proc/sys/net, where each namespace has its own.
	nodeSettings map[string]string
	addressFlags string
}

var (
	ipv4 = network{
		hosts:        netip.MustParsePrefix("192.0.2.0/24"),
		pods:         netip.MustParsePrefix("198.19.0.0/22"),
		services:     netip.MustParsePrefix("198.18.0.0/16"),
		nodeSettings: map[string]string{"ipv4/ip_forward": "1", "bridge/bridge-nf-call-iptables": "1"},
	}
	ipv6 = network{
		hosts:    netip.MustParsePrefix("2001:db8::/64"),
		pods:     netip.MustParsePrefix("2001:db8:1::/64"),
		services: netip.MustParsePrefix("2001:db8:2::/112"),
		nodeSettings: map[string]string{
			"ipv6/conf/all/forwarding": "1", "ipv6/conf/default/accept_dad": "0", "bridge/bridge-nf-call-ip6tables": "1",
		},
		addressFlags: "nodad",
	}
)

// PodCIDR is the range of pod addresses on a cluster with hosts.
func (c *Cluster) PodCIDR() netip.Prefix { return c.network.pods }

func (c *Cluster) createNetwork(ctx context.Context) (err error) {
	if c.network = ipv4; c.options.IPv6 {
		c.network = ipv6
	}
	first := c.network.hosts.Addr().Next()
	if c.ControlPlane, err = newHost("control-plane", first); err != nil {
		return err
	}
	if c.Node, err = newHost("worker", first.Next()); err != nil {
		return err
	}
	linkUp := func(h *Host) string {
		return fmt.Sprintf("link set lo up\nlink set eth0 up\naddress add %s/%d dev eth0 %s\n", h.IP, c.network.hosts.Bits(), c.network.addressFlags)
	}
	// ClusterIPs are on-link for the control plane. Routed through the node, that
	// host's kube-proxy would translate them and hide a lag here.
	controlPlane := fmt.Sprintf("link add eth0 type veth peer name eth0 netns %s\n%sroute add %s via %s\nroute add %s dev eth0\n",
		c.Node.namespacePath(), linkUp(c.ControlPlane), c.network.pods, c.Node.IP, c.network.services)
	node := fmt.Sprintf("%sroute add default via %s\n", linkUp(c.Node), c.ControlPlane.IP)

	if err := c.ControlPlane.runScript(ctx, controlPlane, "ip", "-batch", "-"); err != nil {
		return unsupported("linking the hosts with veth: %w", err)
	}
	if err := c.Node.runScript(ctx, node, "ip", "-batch", "-"); err != nil {
		return err
	}
	if err := c.Node.NFT(ctx, "list ruleset"); err != nil {
		return unsupported("its kernel has no nftables: %w", err)
	}
	// A new namespace inherits forwarding from the machine.
	return errors.Join(c.ControlPlane.configure(map[string]string{"ipv4/ip_forward": "0"}), c.Node.configure(c.network.nodeSettings))
}

func (h *Host) configure(settings map[string]string) error {
	return h.enter(func() (err error) {
		for name, value := range settings {
			err = errors.Join(err, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
		}
		return err
	})
}

func (c *Cluster) startProxies(ctx context.Context) (err error) {
	// No kubelet registers this host, and kube-proxy waits for its Node.
	if err := c.Client.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: c.ControlPlane.Name},
		Spec:       corev1.NodeSpec{Unschedulable: true},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: c.ControlPlane.IP.String()}}},
	}); err != nil {
		return err
	}
	for _, host := range []*Host{c.ControlPlane, c.Node} {
		if host.proxy, err = c.startComponent(host, "kube-proxy",
			"--kubeconfig="+c.Kubeconfig(),
			"--hostname-override="+host.Name,
			"--cluster-cidr="+c.network.pods.String(),
			"--proxy-mode="+string(cmp.Or(c.options.ProxyMode, IPTables)),
			"--oom-score-adj=0",
			// Zero leaves the machine's conntrack limits as they are.
			"--conntrack-max-per-core=0",
			"--conntrack-tcp-timeout-established=0",
			"--conntrack-tcp-timeout-close-wait=0",
		); err != nil {
			return err
		}
	}
	return nil
}

// awaitProxy waits until the host can reach the API server by its ClusterIP.
func (c *Cluster) awaitProxy(ctx context.Context, host *Host) error {
	return c.await(ctx, host.proxy, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return host.Knock(ctx, netip.AddrPortFrom(c.network.apiClusterIP(), 443).String())
	})
}

func (n network) apiClusterIP() netip.Addr { return n.services.Addr().Next() }
