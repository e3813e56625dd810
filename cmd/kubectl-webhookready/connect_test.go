package main

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/inspect"
)

var _ = Describe("A webhook that covers CONNECT", func() {
	It("is blamed for a look at a pod that it stops, and the pod is not", func(ctx context.Context) {
		g := running(ctx, func(entry *admissionregistrationv1.ValidatingWebhook) {
			connect := *entry.Rules[0].DeepCopy()
			connect.Operations, connect.Resources = []admissionregistrationv1.OperationType{admissionregistrationv1.Connect}, []string{"*/*"}
			entry.Rules = append(entry.Rules, connect)
		})
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "callable (proved)"))
		g.APIServerPath.SetFault(envtest.Refuse)

		stopped := func(subresource string) OmegaMatcher {
			return And(HaveField("Severity", inspect.Warning), HaveField("Cause", ContainSubstring(subresource)),
				HaveField("Evidence", ContainSubstring("failed calling webhook")), HaveField("Fix", ContainSubstring("CONNECT")))
		}
		Expect(g.plugin(ctx, "check", "-o", "json").Report().Webhooks[0].Findings).
			To(ConsistOf(HaveField("Reason", diagnosis.APIServerCannotCall), stopped("pods/portforward"), stopped("pods/proxy")))
	})
})
