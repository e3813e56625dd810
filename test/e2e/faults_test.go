//go:build e2e

package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// faultsExpectDelay expects the Event, and the pod unready until mend lets it answer its first call.
func faultsExpectDelay(ctx context.Context, operator *fixture.Operator, mend func(), reason diagnosis.Reason, phrases ...string) {
	GinkgoHelper()
	Eventually(ctx, operator.Events).Should(fixture.HaveWarning(reason, append(phrases, "(Delayed)")...))
	expectUnreadyFor(ctx, operator, 2*time.Second)
	mend()
	operator.WaitReady(ctx)
	Expect(operator.FirstCall(ctx)).To(Succeed())
	expectCleanStart(ctx, operator)
}

// Faults that need no real network or kubelet are in test/faults.
var _ = Describe("A fault in the field", Label("faults"), func() {
	It("stops the manager and names the port, when kubelet has it on the host's network", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{Args: []string{"--webhook-port=10250"}})
		operator.Deployment.Spec.Template.Spec.HostNetwork = true
		operator.Install(ctx)
		Eventually(ctx, func(g Gomega) {
			pods, err := operator.Pods(ctx)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(pods).To(ConsistOf(And(WithTransform(fixture.Restarts, BeNumerically(">", 0)), Not(Satisfy(fixture.IsReady)))))
			g.Expect(operator.Log(ctx, pods[0])).To(MatchRegexp("%s: .*port 10250.*address already in use.*hostNetwork", diagnosis.PortTaken))
		}).Should(Succeed())
	})

	It("blocks a server that is bound to loopback behind a Service", func(ctx context.Context) {
		operator := fixture.New(ctx, anyCluster(ctx), fixture.Options{Args: []string{"--webhook-host=127.0.0.1"}})
		operator.Install(ctx)
		Eventually(ctx, operator.Events).Should(fixture.HaveWarning(diagnosis.ListenerLoopback, "(Blocked)", "127.0.0.1", "bind all addresses"))
		expectUnreadyFor(ctx, operator, 2*time.Second)
		expectCleanStart(ctx, operator)
	})

	It("is none when that server is on the host's network under the proof local", func(ctx context.Context) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{Args: []string{"--webhook-host=127.0.0.1"}})
		operator.Deployment.Spec.Template.Spec.HostNetwork = true
		operator.Container().Env = []corev1.EnvVar{{Name: "WEBHOOKREADY_PROOF", Value: "local"}}
		operator.Install(ctx, operator.Service, operator.RoleBinding, operator.ClusterRoleBinding)
		operator.WaitReady(ctx)
		Expect(operator.Log(ctx, operator.WaitRunning(ctx))).To(ContainSubstring(`"passed":["certificate","listener"]`))
	})

	It("delays, and prints both ports, when the server is not on the targetPort", func(ctx context.Context) {
		operator := fixture.New(ctx, anyCluster(ctx), fixture.Options{Args: []string{"--webhook-port=9444"}})
		operator.Install(ctx)
		faultsExpectDelay(ctx, operator, func() {
			operator.Service.Spec.Ports[0].TargetPort.IntVal = 9444
			operator.Apply(ctx, operator.Service)
		}, diagnosis.TargetPortMismatch, "9443", "9444")
	})

	It("delays when only port 443 is let in, although failurePolicy Ignore admits every write", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, fixture.Options{})
		ignore, second := ptr.To(admissionregistrationv1.Ignore), ptr.To[int32](1)
		operator.Mutating.Webhooks[0].FailurePolicy, operator.Mutating.Webhooks[0].TimeoutSeconds = ignore, second
		operator.Validating.Webhooks[0].FailurePolicy, operator.Validating.Webhooks[0].TimeoutSeconds = ignore, second
		operator.Validating.Webhooks[1].FailurePolicy = ignore
		operator.CRD.Spec.Conversion = nil
		lift := cutOffAPIServer(ctx, c, "tcp dport != 443 drop")
		operator.Install(ctx)
		faultsExpectDelay(ctx, operator, func() {
			Expect(operator.Write(ctx, "unchecked", -1)).To(MatchError(ContainSubstring("was not defaulted")))
			lift(ctx)
		}, diagnosis.CanaryUnanswered, "without the mark", "NetworkPolicies", "9443")
	})

	It("warns of an entry that covers its own pods, which then keeps the Deployment from scaling up", func(ctx context.Context) {
		operator := fixture.Deploy(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{})
		entry := &operator.Validating.Webhooks[0]
		entry.Rules = append(entry.Rules, admissionregistrationv1.RuleWithOperations{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		})
		operator.Apply(ctx, operator.Validating)
		Eventually(ctx, operator.Events).Should(fixture.HaveWarning(diagnosis.SelfBlockingEntry, "(Warning)", entry.Name, "NotIn", operator.Namespace))
		Expect(operator.Pods(ctx)).To(ConsistOf(Satisfy(fixture.IsReady)))

		for _, replicas := range []int32{0, 1} {
			operator.Deployment.Spec.Replicas = &replicas
			operator.Apply(ctx, operator.Deployment)
			Eventually(ctx, operator.Pods).Should(BeEmpty())
		}
		Eventually(ctx, fixture.Live[*appsv1.Deployment]).WithArguments(operator.Cluster, operator.Deployment).Should(HaveField("Status.Conditions",
			ContainElement(And(HaveField("Reason", "FailedCreate"), HaveField("Message", ContainSubstring(entry.Name))))))
	})

	Describe("under aggregator routing", func() {
		aggregator := cluster.Options{AggregatorRouting: true}

		It("delays while the Service is an ExternalName", func(ctx context.Context) {
			operator := fixture.New(ctx, hostedCluster(ctx, aggregator), fixture.Options{})
			working := operator.Service.Spec
			operator.Service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "webhook.invalid"}
			operator.Install(ctx)
			faultsExpectDelay(ctx, operator, func() {
				Expect(operator.FirstCall(ctx)).To(MatchError(ContainSubstring("unsupported service type")))
				operator.Service.Spec = working
				operator.Apply(ctx, operator.Service)
			}, diagnosis.ServiceUnsupported, "ExternalName", "ClusterIP Service", "url")
		})

		It("is none when the Service is headless, as the canary shows", func(ctx context.Context) {
			operator := fixture.New(ctx, hostedCluster(ctx, aggregator), fixture.Options{})
			operator.Service.Spec.ClusterIP = corev1.ClusterIPNone
			Expect(startAndCall(ctx, operator)).To(Succeed())
			expectCleanStart(ctx, operator)
		})
	})

	It("delays, and names the address families, when the API server cannot reach an IPv6 Service", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{IPv6: true})
		operator := fixture.New(ctx, c, fixture.Options{})
		lift := fixture.Firewall(ctx, c.Node, "forward", "ip6 saddr "+c.ControlPlane.IP.String()+" ct direction original drop")
		operator.Install(ctx)
		faultsExpectDelay(ctx, operator, func() { lift(ctx) }, diagnosis.APIServerCannotCall, "IPv6", "IPv4")
	})
})
