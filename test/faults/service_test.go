package faults_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

func serviceSpec(patch string) change {
	return func(ctx context.Context, s *site) { s.patchService(ctx, `{"spec": `+patch+`}`) }
}

func portOf(entry string, port int32) change {
	return func(ctx context.Context, s *site) {
		s.editEntry(ctx, entry, func(config *clientConfig) { config.Service.Port = ptr.To(port) })
	}
}

func deleteService(ctx context.Context, s *site) {
	Expect(env.Client.Delete(ctx, s.service)).To(Succeed())
}

var _ = Describe("The Service", func() {
	const stage = diagnosis.StageService

	wrongTargetPort := fault{
		cause:  serviceSpec(`{"ports": [{"port": 443, "targetPort": 9444}]}`),
		report: says(stage, diagnosis.TargetPortMismatch, "9444", thePort),
	}
	wrongPort := fault{
		cause:  serviceSpec(`{"ports": [{"port": 8443, "targetPort": 9443}]}`),
		report: says(stage, diagnosis.ServicePortMissing, "port 443", "8443/TCP", "defaults to 443"),
	}
	extraLabel := fault{
		cause: serviceSpec(`{"selector": {"tier": "webhook"}}`), report: says(stage, diagnosis.PodNotSelected, "tier=webhook"),
	}
	missing := fault{cause: deleteService, report: says(stage, diagnosis.ServiceMissing, theNamespace+"/"+serviceName)}

	DescribeTable("delays", delays,
		Entry("while its targetPort is not the server's port", wrongTargetPort),
		Entry("while its targetPort is a name that the pod does not declare", fault{
			cause:  serviceSpec(`{"ports": [{"port": 443, "targetPort": "https"}]}`),
			report: says(stage, diagnosis.TargetPortMismatch, "https", thePort),
		}),
		Entry("while it lacks port 443 and the entries give no port", wrongPort),
		Entry("while its port 443 is UDP", fault{
			cause:  serviceSpec(`{"ports": [{"port": 443, "targetPort": 9443, "protocol": "UDP"}]}`),
			report: says(stage, diagnosis.ServicePortMissing, "443/UDP"),
		}),
		Entry("while one admission entry calls the pod's port instead of the Service's", fault{
			cause: portOf(validatingEntry, 9443), report: says(stage, diagnosis.ServicePortMissing, "port 9443", "443/TCP", validatingEntry),
		}),
		Entry("while one CRD calls the pod's port instead of the Service's", fault{
			shape: converting, cause: portOf(theCRD, 9443), report: says(stage, diagnosis.ServicePortMissing, "port 9443", "443/TCP", theCRD),
		}),
		Entry("while one entry calls a port of it that leads to the metrics", fault{
			cause: func(ctx context.Context, s *site) {
				serviceSpec(`{"ports": [{"name": "webhook", "port": 443, "targetPort": 9443}, {"name": "metrics", "port": 8443}]}`)(ctx, s)
				portOf(validatingEntry, 8443)(ctx, s)
			},
			report: says(stage, diagnosis.TargetPortMismatch, "8443", thePort),
		}),
		Entry("while its selector has a label that the pod lacks", extraLabel),
		Entry("while its selector has another value for a label", fault{
			cause: serviceSpec(`{"selector": {"control-plane": "manager"}}`), report: says(stage, diagnosis.PodNotSelected, "control-plane=manager"),
		}),
		Entry("while it has no selector", fault{
			cause: serviceSpec(`{"selector": null}`), report: says(stage, diagnosis.PodNotSelected, "no selector"),
		}),
		Entry("while it is an ExternalName", fault{
			cause: func(ctx context.Context, s *site) {
				s.replaceService(ctx, func(spec *corev1.ServiceSpec) {
					*spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "webhook.invalid"}
				})
			},
			report: says(stage, diagnosis.ServiceUnsupported, "ExternalName", "webhook.invalid", "ClusterIP Service", "url"),
		}),
		Entry("while it is headless", fault{
			cause: func(ctx context.Context, s *site) {
				s.replaceService(ctx, func(spec *corev1.ServiceSpec) { spec.ClusterIP = corev1.ClusterIPNone })
			},
			report: says(stage, diagnosis.ServiceUnsupported, "headless", "ClusterIP"),
		}),
	)

	It("is not confused with a metrics Service that the certificate names too", func(ctx context.Context) {
		s := install(ctx, shape{})
		metrics := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "metrics"},
			Spec:       corev1.ServiceSpec{Selector: s.service.Spec.Selector, Ports: []corev1.ServicePort{{Port: 8443}}},
		}
		Expect(s.Add(ctx, metrics)).To(Succeed())
		metrics = live(ctx, metrics)
		s.grant(ctx, corev1.GroupName, "services")
		s.mount(s.ca.IssueFor("metrics."+s.Namespace+".svc", s.serverName()))
		s.start(ctx, patient).expectRecovery(ctx)
		Expect(live(ctx, metrics)).To(Equal(metrics))
	})

	It("delays briefly while it does not exist", func(ctx context.Context) { delaysBriefly(ctx, missing) })

	DescribeTable("only warns after Ready", warns,
		Entry("when its targetPort changes", wrongTargetPort),
		Entry("when its port changes", wrongPort),
		Entry("when its selector changes", extraLabel),
		Entry("when it is deleted", missing),
	)

	Context("whose publishNotReadyAddresses the user has set", func() {
		It("is proved as usual if that is true, and is never written", func(ctx context.Context) {
			s := install(ctx, shape{})
			s.patchService(ctx, `{"spec": {"publishNotReadyAddresses": true}}`)
			deployed := live(ctx, s.service)
			s.APIServerPath.SetFault(envtest.Refuse)
			p := s.start(ctx, freshInstall)
			p.expectReport(ctx, readiness.OutcomeDelayed, says(diagnosis.StageAPIServer, diagnosis.APIServerCannotCall, "connection refused"))
			s.APIServerPath.SetFault(envtest.NoFault)
			Eventually(p.Pod).WithContext(ctx).Should(envtest.BeReady())
			Expect(s.call(ctx)).To(Succeed())
			Expect(p.Delete(ctx)).To(Succeed())
			Expect(live(ctx, s.service)).To(Equal(deployed))
		})

		It("delays briefly if that is false, and is never written", func(ctx context.Context) {
			s := install(ctx, shape{})
			s.applyService(ctx, `{"publishNotReadyAddresses": false}`)
			deployed := live(ctx, s.service)
			p := s.start(ctx, freshInstall)
			p.expectEvent(ctx, says(stage, diagnosis.ServicePinnedClosed, "publishNotReadyAddresses: false"))
			p.expectEvent(ctx, report{reason: "WebhooksUnproved"})
			Eventually(ctx, s.call).Should(Succeed())
			Expect(p.Delete(ctx)).To(Succeed())
			Expect(live(ctx, s.service)).To(Equal(deployed))
		})
	})
})
