//go:build linux

package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/webhookready/webhookready/internal/testcert"
)

const apiServerPort = 6443

func (c *Cluster) writeCredentials(context.Context) error {
	ca := testcert.NewCA(testcert.Spec{Names: []string{"test cluster"}})
	serving := ca.IssueFor("kubernetes.default.svc", c.ControlPlane.IP.String(), c.network.apiClusterIP().String())
	token := rand.Text()
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "test",
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "admin"}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"admin": {Token: token}},
		Clusters: map[string]*clientcmdapi.Cluster{"test": {
			Server:                   "https://" + netip.AddrPortFrom(c.ControlPlane.IP, apiServerPort).String(),
			CertificateAuthorityData: ca.CertPEM,
		}},
	})
	if err != nil {
		return err
	}
	if err := c.state.write(map[string][]byte{
		"kubeconfig": kubeconfig,
		"ca.crt":     ca.CertPEM,
		"api.crt":    serving.CertPEM,
		"api.key":    serving.KeyPEM,
		"tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
	}); err != nil {
		return err
	}
	return c.createClients()
}

func (c *Cluster) startComponent(host *Host, program string, args ...string) (*daemon, error) {
	return c.startDaemon(host, host.Name+"-"+program, 0, filepath.Join(c.binaries, program), args...)
}

func (c *Cluster) startControlPlane(ctx context.Context) error {
	if _, err := c.startComponent(c.ControlPlane, "etcd", "--data-dir=etcd",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379"); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	controller := func(program string, flags ...string) error {
		_, err := c.startComponent(c.ControlPlane, program, append(flags, "--kubeconfig="+c.Kubeconfig(), "--leader-elect=false", "--secure-port=0")...)
		return err
	}
	return errors.Join(
		controller("kube-controller-manager", "--root-ca-file=ca.crt", "--service-account-private-key-file=api.key", "--flex-volume-plugin-dir="+c.state.path("flex")),
		controller("kube-scheduler"),
	)
}

// StopAPIServer kills the API server. Everything else keeps running.
func (c *Cluster) StopAPIServer() { c.apiServer.kill() }

// StartAPIServer starts the API server unless it runs, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	if c.apiServer == nil || c.apiServer.killed {
		apiServer, err := c.startComponent(c.ControlPlane, "kube-apiserver", append([]string{
			"--etcd-servers=http://127.0.0.1:2379",
			"--advertise-address=" + c.ControlPlane.IP.String(),
			fmt.Sprint("--secure-port=", apiServerPort),
			"--service-cluster-ip-range=" + c.network.services.String(),
			"--tls-cert-file=api.crt",
			"--tls-private-key-file=api.key",
			"--token-auth-file=tokens.csv",
			"--authorization-mode=RBAC",
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file=api.crt",
			"--service-account-signing-key-file=api.key",
			"--kubelet-preferred-address-types=InternalIP",
			fmt.Sprint("--enable-aggregator-routing=", c.options.AggregatorRouting),
		}, c.options.APIServerFlags...)...)
		if err != nil {
			return err
		}
		c.apiServer = apiServer
	}
	return c.await(ctx, c.apiServer, func(ctx context.Context) error {
		return c.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}
