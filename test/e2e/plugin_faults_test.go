//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

var _ = Describe("kubectl webhookready check names the cause", Label("plugin", "plugin-faults"), func() {
	type stage func(ctx context.Context, o *fixture.Operator)
	args := func(args ...string) stage {
		return func(_ context.Context, o *fixture.Operator) { o.Container().Args = append(o.Container().Args, args...) }
	}
	cover := func(o *fixture.Operator, resource string, operations ...admissionregistrationv1.OperationType) {
		entry := &o.Validating.Webhooks[0]
		entry.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: o.Namespace}}
		entry.Rules = []admissionregistrationv1.RuleWithOperations{{
			Operations: operations,
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}}
	}
	otherCA := func() *testcert.Pair { return testcert.NewCA(testcert.Spec{Names: []string{"other CA"}}) }

	DescribeTable("of an operator that uses Ping",
		func(ctx context.Context, before stage, expected OmegaMatcher) {
			operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{Readiness: fixture.Ping})
			// Short timeouts keep the rows with a black hole quick.
			operator.Mutating.Webhooks[0].TimeoutSeconds, operator.Validating.Webhooks[0].TimeoutSeconds = ptr.To[int32](2), ptr.To[int32](2)
			before(ctx, operator)
			operator.Install(ctx)
			var run pluginRun
			Eventually(ctx, func() pluginRun {
				run = pluginCheck(ctx, operator)
				return run
			}).WithPolling(time.Second).Should(expected)
			GinkgoWriter.Println(run.Err())
		},
		Entry("a port that is taken", args("--webhook-port=8081"), pluginFinds(1, diagnosis.PortTaken, "address already in use")),
		Entry("Service rules that have not landed", stage(func(_ context.Context, o *fixture.Operator) {
			fixture.Freeze(o.Cluster.ControlPlane)
		}), And(pluginFinds(1, diagnosis.APIServerCannotCall, "failed calling webhook", "kube-proxy"), Not(pluginFinds(1, diagnosis.NoEndpoints)))),
		Entry("a server on another port than the targetPort", stage(func(ctx context.Context, o *fixture.Operator) {
			args("--webhook-port=9444")(ctx, o)
			o.Container().Ports[0].ContainerPort = 9444
		}), pluginFinds(1, diagnosis.TargetPortMismatch, "9443", "9444")),
		Entry("a targetPort by a name that the pod lacks", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Spec.Ports[0].TargetPort = intstr.FromString("https")
		}), pluginFinds(1, diagnosis.TargetPortMismatch, "https", "webhook-server")),
		Entry("a Service without port 443", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Spec.Ports[0].Port = 8443
		}), pluginFinds(1, diagnosis.ServicePortMissing, "443", "8443")),
		Entry("a Service under another name", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Name = "renamed"
		}), pluginFinds(1, diagnosis.ServiceMissing, "widget-webhook-service")),
		Entry("a selector with a label that the pod lacks", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Spec.Selector["tier"] = "webhook"
		}), pluginFinds(1, diagnosis.PodNotSelected, "tier=webhook")),
		Entry("a server bound to loopback", args("--webhook-host=127.0.0.1"), pluginFinds(1, diagnosis.ListenerLoopback, "bind all addresses")),
		Entry("caBundles that nothing has injected", stage(func(_ context.Context, o *fixture.Operator) {
			o.SetCABundle(nil)
		}), pluginFinds(1, diagnosis.CABundleEmpty, "mwidget-v1")),
		Entry("a caBundle of another CA", stage(func(_ context.Context, o *fixture.Operator) {
			o.SetCABundle(otherCA().CertPEM)
		}), pluginFinds(1, diagnosis.UnknownAuthority, "other CA")),
		Entry("an old CA in the CRD alone", stage(func(_ context.Context, o *fixture.Operator) {
			o.CRD.Spec.Conversion.Webhook.ClientConfig.CABundle = otherCA().CertPEM
		}), pluginFinds(1, diagnosis.UnknownAuthority, "widgets.example.webhookready.github.io")),
		Entry("an empty certificate directory", args("--webhook-cert-path=/nowhere"), pluginFinds(1, diagnosis.CertificateMissing, "/nowhere/tls.crt")),
		Entry("a Secret that does not exist", stage(func(_ context.Context, o *fixture.Operator) {
			o.Secret.Name = "renamed"
		}), pluginFinds(1, diagnosis.NoEndpoints, "FailedMount", "webhook-server-cert")),
		Entry("an expired certificate", stage(func(_ context.Context, o *fixture.Operator) {
			o.SetCertificate(o.CA.Issue(testcert.Spec{Names: []string{o.ServerName()}, NotAfter: time.Now().Add(-time.Minute)}))
		}), pluginFinds(1, diagnosis.CertificateExpired, "pod widget-controller-manager")),
		Entry("a certificate near expiry", stage(func(_ context.Context, o *fixture.Operator) {
			o.SetCertificate(o.CA.Issue(testcert.Spec{Names: []string{o.ServerName()}, NotAfter: time.Now().Add(10 * time.Minute)}))
		}), pluginFinds(0, diagnosis.CertificateExpiring, "valid until")),
		Entry("a certificate for another namespace", stage(func(_ context.Context, o *fixture.Operator) {
			o.SetCertificate(o.CA.IssueFor(o.Service.Name + ".elsewhere.svc"))
		}), pluginFinds(1, diagnosis.WrongName, ".elsewhere.svc", "widget-webhook-service.widget-")),
		Entry("a key from another pair", stage(func(_ context.Context, o *fixture.Operator) {
			o.Secret.Data[corev1.TLSPrivateKeyKey] = otherCA().KeyPEM
		}), pluginFinds(1, diagnosis.KeyMismatch, "does not match")),
		Entry("a path that is not registered", stage(func(_ context.Context, o *fixture.Operator) {
			o.Validating.Webhooks[0].ClientConfig.Service.Path = ptr.To("/validate-gadget")
		}), pluginFinds(1, diagnosis.PathNotRegistered, "/validate-gadget")),
		Entry("webhooks switched off, with entries installed", stage(func(_ context.Context, o *fixture.Operator) {
			o.Container().Env = append(o.Container().Env, corev1.EnvVar{Name: "ENABLE_WEBHOOKS", Value: "false"})
		}), pluginFinds(1, diagnosis.ListenerDown, "9443", "ENABLE_WEBHOOKS")),
		Entry("a firewall between the API server and the pods", stage(func(ctx context.Context, o *fixture.Operator) {
			fixture.Firewall(ctx, o.Cluster.Node, "forward", "tcp dport 9443 reject with icmpx type host-unreachable")
		}), pluginFinds(1, diagnosis.APIServerCannotCall, "cannot reach pod", "no route to host", "hostNetwork")),
		Entry("a dropped port under failurePolicy Ignore", stage(func(ctx context.Context, o *fixture.Operator) {
			fixture.Firewall(ctx, o.Cluster.Node, "forward", "tcp dport 9443 drop")
			o.Mutating.Webhooks[0].FailurePolicy, o.Validating.Webhooks[0].FailurePolicy = ptr.To(admissionregistrationv1.Ignore), ptr.To(admissionregistrationv1.Ignore)
			o.CRD.Spec.Conversion = nil
		}), pluginFinds(1, diagnosis.APIServerCannotCall, "cannot reach pod", "NetworkPolicies")),
		Entry("an entry that keeps its own pods from being created", stage(func(_ context.Context, o *fixture.Operator) {
			cover(o, "pods", admissionregistrationv1.Create)
		}), And(pluginFinds(1, diagnosis.SelfBlockingEntry, "namespaceSelector"), pluginFinds(1, diagnosis.NoEndpoints, "cannot create pods"))),
		Entry("an entry that covers Services while no pod runs", stage(func(_ context.Context, o *fixture.Operator) {
			cover(o, "services", admissionregistrationv1.Create, admissionregistrationv1.Update)
			o.Deployment.Spec.Replicas = ptr.To[int32](0)
		}), pluginFinds(1, diagnosis.NoEndpoints, "scaled to 0")),
		Entry("an ExternalName Service", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Spec.Type, o.Service.Spec.ExternalName = corev1.ServiceTypeExternalName, "webhook.invalid"
		}), pluginFinds(1, diagnosis.ServiceUnsupported, "ExternalName")),
		Entry("nothing, where the user publishes unready pods", stage(func(_ context.Context, o *fixture.Operator) {
			o.Service.Spec.PublishNotReadyAddresses = true
		}), And(HaveField("Exit", 0), HaveField("Webhooks", HaveEach(HaveField("Findings", BeEmpty()))))),
	)

	It("that the library gives in an Event", func(ctx context.Context) {
		operator := fixture.New(ctx, anyCluster(ctx), fixture.Options{Args: []string{"--webhook-cert-path=/nowhere"}})
		operator.Install(ctx)
		Eventually(ctx, pluginCheck).WithArguments(operator).WithPolling(time.Second).Should(pluginFinds(1, diagnosis.CertificateMissing, "Event", "/nowhere"))
	})

	It("of a Service left open, and its advice releases it", func(ctx context.Context) {
		operator := fixture.Deploy(ctx, anyCluster(ctx), fixture.Options{Readiness: fixture.Ping})
		operator.WaitCallable(ctx)
		patch := func(body string) {
			GinkgoHelper()
			Expect(operator.Cluster.Kubectl(ctx, "--namespace", operator.Namespace, "patch", "service", operator.Service.Name, "--type", "merge", "-p", body)).Error().NotTo(HaveOccurred())
		}
		patch(`{"spec":{"publishNotReadyAddresses":true}}`)
		patch(fmt.Sprintf(`{"metadata":{"managedFields":[{"manager":"webhookready","operation":"Apply","apiVersion":"v1","time":%q,
			"fieldsType":"FieldsV1","fieldsV1":{"f:spec":{"f:publishNotReadyAddresses":{}}}}]}}`, time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)))
		const release = `{"spec":{"publishNotReadyAddresses":null}}`
		Expect(pluginCheck(ctx, operator)).To(pluginFinds(0, diagnosis.ServiceLeftOpen, release))
		patch(release)
		Expect(pluginCheck(ctx, operator)).To(And(HaveField("Exit", 0), Not(pluginFinds(0, diagnosis.ServiceLeftOpen))))
	})
})
