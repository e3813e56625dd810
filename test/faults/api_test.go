package faults_test

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// revoke removes the rule that has the verb for the resource.
func revoke(verb, resource string) change {
	without := func(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
		return slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool {
			return slices.Contains(rule.Verbs, verb) && slices.Contains(rule.Resources, resource)
		})
	}
	return func(ctx context.Context, s *site) {
		edit(ctx, s.role, func(role *rbacv1.Role) { role.Rules = without(role.Rules) })
		edit(ctx, s.clusterRole, func(role *rbacv1.ClusterRole) { role.Rules = without(role.Rules) })
	}
}

var _ = Describe("The pod's access to the API server", func() {
	DescribeTable("delays, and prints the rule", delays,
		Entry("while it may not patch the Service", fault{
			cause: revoke("patch", "services"),
			report: says(diagnosis.StageService, diagnosis.PermissionDenied,
				"Role in namespace "+theNamespace, "resources: [services], resourceNames: ["+serviceName+"], verbs: [patch]"),
		}),
		Entry("while it may not read EndpointSlices", fault{
			cause:  revoke("list", "endpointslices"),
			report: says(diagnosis.StageService, diagnosis.PermissionDenied, `["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch]`),
		}),
		Entry("while it may not read the configurations", fault{
			cause:  revoke("list", "mutatingwebhookconfigurations"),
			report: says(diagnosis.StageTrust, diagnosis.PermissionDenied, "ClusterRole", "resources: [mutatingwebhookconfigurations], verbs: [list, watch]"),
		}),
		Entry("while it may not read CRDs", fault{
			shape: converting, cause: revoke("list", "customresourcedefinitions"),
			report: says(diagnosis.StageTrust, diagnosis.PermissionDenied, "ClusterRole", "resources: [customresourcedefinitions], verbs: [list, watch]"),
		}),
	)

	unavailable := says(diagnosis.StageTrust, diagnosis.APIUnavailable, "connection refused")

	It("delays briefly when it is refused from the start, and tells the story afterwards", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.program.before = func(p *pod) { p.SetAPIFault(envtest.Refuse) }
		p := s.start(ctx, freshInstall).awaitReady(ctx)
		p.expectFinding(ctx, readiness.OutcomeWarning, unavailable)
		Eventually(ctx, s.call).Should(Succeed())
		p.SetAPIFault(envtest.NoFault)
		p.expectEvent(ctx, unavailable)
		p.expectRecovery(ctx)
	})

	It("delays briefly when it stalls from the start", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.program.before = func(p *pod) { p.SetAPIFault(envtest.BlackHole) }
		p := s.start(ctx, freshInstall).awaitReady(ctx)
		Eventually(ctx, s.call).Should(Succeed())
		p.SetAPIFault(envtest.NoFault)
		p.expectEvent(ctx, report{reason: "WebhooksUnproved"})
		p.expectRecovery(ctx)
	})

	It("leaves a Ready pod Ready and callable when it stalls, and warns once it is refused", func(ctx context.Context) {
		s := install(ctx, shape{})
		p := s.startReady(ctx)
		p.expectRecovery(ctx)
		p.SetAPIFault(envtest.BlackHole)
		p.expectStaysReady(ctx)
		Expect(s.call(ctx)).To(Succeed())

		p.SetAPIFault(envtest.Refuse)
		p.expectFinding(ctx, readiness.OutcomeWarning, unavailable)
		p.expectStaysReady(ctx)
		Expect(s.call(ctx)).To(Succeed())
		p.SetAPIFault(envtest.NoFault)
		p.expectRecovery(ctx)
	})
})
