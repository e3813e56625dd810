//go:build e2e

package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

var _ = Describe("Calls during 10 s of lag", Label("stranded"), func() {
	const lag = 10 * time.Second
	stranded := func(ctx context.Context, operator *fixture.Operator) int {
		GinkgoHelper()
		ports, err := operator.Cluster.ControlPlane.StrandedPorts(ctx, operator.ClusterIP(ctx))
		Expect(err).NotTo(HaveOccurred())
		GinkgoWriter.Println("stranded ports:", ports)
		return ports
	}
	start := func(ctx context.Context, operator *fixture.Operator) {
		GinkgoHelper()
		operator.LagStart(ctx, operator.Cluster.ControlPlane, lag)
		operator.Install(ctx)
		operator.WaitReady(ctx)
	}

	// A steady beat of 100 ms would strand 100.
	It("strand few of the API server's ports if kube-proxy has not heard of the Service", Label("ci"), func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{})
		start(ctx, operator)
		Expect(stranded(ctx, operator)).To(And(BeNumerically(">", 0), BeNumerically("<=", 25)))
	})

	It("strand few when they are the plugin's", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{Readiness: fixture.Ping})
		start(ctx, operator)
		Expect(pluginStart(ctx, operator, "wait", pluginTarget(operator), "--timeout", fixture.Patience.String())()).To(HaveField("Exit", 0))
		Expect(stranded(ctx, operator)).To(And(BeNumerically(">", 0), BeNumerically("<=", 50)))
	})

	// One call may fall between kube-proxy's writes to its filter and its nat table.
	It("strand at most one if it has", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{})
		operator.AnnounceService(ctx)
		Expect(operator.Cluster.ControlPlane.FreeStrandedPorts(ctx, operator.ClusterIP(ctx))).To(Succeed())
		start(ctx, operator)
		Expect(stranded(ctx, operator)).To(BeNumerically("<=", 1))
	})

	It("strand none that real calls need if the canary has a port of its own", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{})
		webhooks := operator.Service.Spec.Ports[0]
		canary := webhooks
		webhooks.Name, canary.Name, canary.Port = "webhooks", "canary", 444
		operator.Service.Spec.Ports = []corev1.ServicePort{webhooks, canary}
		operator.Validating.Webhooks[1].ClientConfig.Service.Port = &canary.Port
		start(ctx, operator)
		Expect(operator.FirstCall(ctx)).To(Succeed())
		Expect(stranded(ctx, operator)).To(BeZero())
	})

	It("strand none in nftables mode", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{ProxyMode: cluster.NFTables}), fixture.Options{})
		start(ctx, operator)
		Expect(stranded(ctx, operator)).To(BeZero())
	})
})
