//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pauseImage = "webhookready.invalid/pause:e2e"

const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods0", "isDefaultGateway": true, "hairpinMode": %t,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]]}
}]}`

// The opt plugin and AppArmor would leave a directory and a profile on the machine.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %q
  disable_apparmor = true
  restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = %q
  conf_dir = %q
`

// kubelet's port is open to the two hosts only, so it needs no authentication.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/flex
# Nothing answers there, but without it kubelet warns on every pod.
clusterDNS: [127.0.0.1]
resolvConf: ""
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# The machine is not kubelet's to manage.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
oomScoreAdj: 0
failCgroupV1: false
failSwapOn: false
`

func (c *Cluster) startNode(context.Context) (err error) {
	if err := c.state.write(map[string][]byte{
		"cni/pods.conflist": fmt.Appendf(nil, cniConfig, !c.options.NoHairpin, c.network.pods),
		"containerd.toml":   fmt.Appendf(nil, containerdConfig, pauseImage, cniPlugins, c.state.path("cni")),
		"kubelet.yaml":      []byte(kubeletConfig),
	}); err != nil {
		return err
	}
	c.nodeInit, err = c.startDaemon(c.Node, c.Node.Name, syscall.CLONE_NEWNS|syscall.CLONE_NEWPID,
		c.state.agent, "node", c.state.dir, c.state.path("containerd.toml"),
		"--config="+c.state.path("kubelet.yaml"), "--kubeconfig="+c.Kubeconfig(),
		"--hostname-override="+c.Node.Name, "--node-ip="+c.Node.IP.String())
	return err
}

func (c *Cluster) awaitNode(ctx context.Context) error {
	if err := c.await(ctx, c.nodeInit, func(ctx context.Context) error {
		node := &corev1.Node{}
		if err := c.Client.Get(ctx, client.ObjectKey{Name: c.Node.Name}, node); err != nil {
			return err
		}
		// A Node is born with a taint, which goes when it is Ready.
		if len(node.Spec.Taints) > 0 {
			return fmt.Errorf("the node has the taints %v", node.Spec.Taints)
		}
		return c.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{})
	}); err != nil {
		return err
	}
	return errors.Join(
		c.LoadImage(ctx, pauseImage, c.state.agent, "pause"),
		c.awaitProxy(ctx, c.ControlPlane),
		c.awaitProxy(ctx, c.Node),
	)
}

// ctr runs in the node's mount namespace, whose /run holds the node's own containerd socket.
func (c *Cluster) ctr(ctx context.Context, args ...string) (string, error) {
	if c.nodeInit == nil {
		return "", errors.New("the node of an existing cluster is out of reach")
	}
	if err := c.Crashed(); err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{
		"--target", strconv.Itoa(c.nodeInit.process.Pid), "--mount", "--pid", "--net", "--", "ctr", "--namespace=k8s.io",
	}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	return Output(cmd)
}

// KillContainer sends SIGKILL to the pod's running containers. The pod stays, and kubelet restarts them.
func (c *Cluster) KillContainer(ctx context.Context, pod *corev1.Pod) error {
	// Ask containerd: the pod's status lags behind it.
	ids, err := c.ctr(ctx, "containers", "list", "--quiet",
		fmt.Sprintf(`labels."io.kubernetes.pod.uid"==%q,labels."io.cri-containerd.kind"==container`, pod.UID))
	killed := false
	for id := range strings.FieldsSeq(ids) {
		_, failure := c.ctr(ctx, "tasks", "kill", "--signal=SIGKILL", id)
		killed, err = killed || failure == nil, errors.Join(err, failure)
	}
	if !killed {
		return errors.Join(fmt.Errorf("pod %s has no running container", pod.Name), err)
	}
	return nil
}
