//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ProxyMode is how kube-proxy programs Services.
type ProxyMode string

// The modes that the harness can run.
const (
	IPTables ProxyMode = "iptables"
	NFTables ProxyMode = "nftables"
)

// Options shape a cluster. The zero value is IPv4, iptables and hairpin.
type Options struct {
	ProxyMode ProxyMode
	// NoHairpin keeps a pod from reaching itself through a Service.
	NoHairpin bool
	// AggregatorRouting makes the API server dial pod addresses, not ClusterIPs.
	AggregatorRouting bool
	// IPv6 makes hosts, pods and Services IPv6 only.
	IPv6 bool
	// APIServerFlags are added to kube-apiserver's own.
	APIServerFlags []string
}

// ErrUnsupported is wrapped by the errors of a machine that cannot run the cluster asked for.
var ErrUnsupported = errors.New("this machine cannot run the test cluster")

// Cluster is a running cluster, reached as its administrator.
type Cluster struct {
	// Config reaches the API server from this process, with no rate limit.
	Config *rest.Config
	// Client is uncached, and knows the built-in kinds and CRDs.
	Client    client.WithWatch
	Clientset kubernetes.Interface
	// ControlPlane and Node are nil on a cluster from [Connect].
	ControlPlane, Node *Host

	options      Options
	network      network
	state        *state
	binaries     string
	daemons      []*daemon
	apiServer    *daemon
	nodeInit     *daemon
	imageCommand []string
}

// Start returns once pods can run. It first installs the programs that are
// missing. The cluster lasts until [Cluster.Stop] or the end of this process,
// however that comes; ctx bounds only the start.
func Start(ctx context.Context, options Options, progress io.Writer) (*Cluster, error) {
	if err := CheckMachine(options); err != nil {
		return nil, err
	}
	if err := installPackages(ctx, progress); err != nil {
		return nil, err
	}
	c, err := newCluster(ctx)
	if err != nil {
		return nil, err
	}
	c.options = options
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"connecting two hosts", c.createNetwork},
		{"writing credentials", c.writeCredentials},
		{"starting the control plane", c.startControlPlane},
		{"starting the node", c.startNode},
		{"starting kube-proxy", c.startProxies},
		{"waiting for the node", c.awaitNode},
	} {
		fmt.Fprintf(progress, "%s: %s\n", c.state.dir, step.name)
		if err := step.run(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", step.name, err), c.Stop())
		}
	}
	return c, nil
}

// Existing names a cluster that somebody else runs.
type Existing struct {
	// Context is required: the current context is never used.
	Context string
	// ImageCommand loads an image archive, whose path is appended to it.
	ImageCommand []string
}

// Connect wraps an existing cluster, found by kubectl's rules. It has no hosts.
func Connect(ctx context.Context, existing Existing) (*Cluster, error) {
	if existing.Context == "" || len(existing.ImageCommand) == 0 {
		return nil, errors.New("an existing cluster needs both a kubeconfig context and a command that loads an image archive")
	}
	kubeconfig, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	if err != nil {
		return nil, err
	}
	if kubeconfig.Contexts[existing.Context] == nil {
		return nil, fmt.Errorf("the kubeconfig has no context %q", existing.Context)
	}
	kubeconfig.CurrentContext = existing.Context
	c, err := newCluster(ctx)
	if err != nil {
		return nil, err
	}
	c.imageCommand = existing.ImageCommand
	if err = clientcmd.WriteToFile(*kubeconfig, c.Kubeconfig()); err == nil {
		err = c.createClients()
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func newCluster(ctx context.Context) (*Cluster, error) {
	binaries, err := ToolDir(ctx, "kubernetes")
	if err != nil {
		return nil, err
	}
	state, err := newState(ctx)
	if err != nil {
		return nil, err
	}
	return &Cluster{state: state, binaries: binaries}, nil
}

// Kubeconfig is the path of the administrator's kubeconfig. On a cluster with
// hosts, it works only in a [Cluster.Command].
func (c *Cluster) Kubeconfig() string { return c.state.path("kubeconfig") }

func (c *Cluster) createClients() (err error) {
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig()); err != nil {
		return err
	}
	c.Config.QPS = -1
	if c.ControlPlane != nil {
		c.Config.Dial, c.Config.Proxy = c.ControlPlane.Dial, noProxy
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return err
	}
	if c.Clientset, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Client, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme})
	return err
}

// SaveLogs copies the log of every component into a new directory under parent.
func (c *Cluster) SaveLogs(parent string) error {
	return os.CopyFS(filepath.Join(parent, filepath.Base(c.state.dir)), os.DirFS(c.state.path("logs")))
}

// Stop ends what Start began, and returns once nothing of it is left.
func (c *Cluster) Stop() error {
	for _, d := range slices.Backward(c.daemons) {
		d.kill()
	}
	return errors.Join(c.ControlPlane.close(), c.Node.close(), c.state.remove())
}
