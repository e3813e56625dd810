package readiness_test

import (
	"context"
	"net/http"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// editRules applies edit to every rule, and drops those that it leaves without verbs or resources.
func (o *operator) editRules(edit func(*rbacv1.PolicyRule)) *operator {
	apply := func(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
		for i := range rules {
			edit(&rules[i])
		}
		return slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Verbs) == 0 || len(rule.Resources) == 0 })
	}
	for _, object := range o.manifests {
		switch role := object.(type) {
		case *rbacv1.Role:
			role.Rules = apply(role.Rules)
		case *rbacv1.ClusterRole:
			role.Rules = apply(role.Rules)
		}
	}
	return o
}

func (o *operator) forbid(verb, resource string) *operator {
	return o.editRules(func(rule *rbacv1.PolicyRule) {
		if slices.Contains(rule.Verbs, verb) {
			rule.Resources = slices.DeleteFunc(rule.Resources, func(name string) bool { return name == resource })
		}
	})
}

// allowOnlyGet names the Service and the configuration in the options, and forbids watching them.
func (o *operator) allowOnlyGet(options *readiness.Options) {
	options.Services, options.ValidatingConfigurations = []string{o.service.Name}, []string{o.configuration.Name}
	o.editRules(func(rule *rbacv1.PolicyRule) {
		if slices.Contains(rule.Verbs, "list") && !slices.Contains(rule.Resources, "endpointslices") {
			rule.Verbs, rule.ResourceNames = []string{"get"}, []string{o.service.Name, o.configuration.Name}
		}
	})
}

var _ = Describe("Permissions", func() {
	DescribeTable("a missing rule is printed, and the pod is Ready with a warning",
		func(ctx context.Context, verb, resource, rule string) {
			o := newOperator().forbid(verb, resource).install(ctx)
			p := &pod{options: notFresh}
			p.register = func(srv *readiness.Server) {
				srv.Register(hookPath, denyAll(&p.calls))
				srv.Register("/convert", http.NotFoundHandler())
			}
			p.start(ctx, o).waitReady()
			Eventually(p.status).Should(HaveField("Findings()", ContainElement(finding(diagnosis.PermissionDenied, rule))))
			Eventually(ctx, o.events).Should(haveEvent("PermissionDenied", rule))
		},
		Entry(nil, "get", "pods", `{apiGroups: [""], resources: [pods], verbs: [get]}`),
		Entry(nil, "list", "services", `{apiGroups: [""], resources: [services], verbs: [list, watch]}`),
		Entry(nil, "patch", "services", `{apiGroups: [""], resources: [services], resourceNames: [widget-webhook-service], verbs: [patch]}`),
		Entry(nil, "list", "endpointslices", `{apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch]}`),
		Entry(nil, "list", "mutatingwebhookconfigurations",
			`a ClusterRole with the rule {apiGroups: ["admissionregistration.k8s.io"], resources: [mutatingwebhookconfigurations], verbs: [list, watch]}`),
		Entry(nil, "list", "customresourcedefinitions", `{apiGroups: ["apiextensions.k8s.io"], resources: [customresourcedefinitions], verbs: [list, watch]}`),
	)

	It("does not read CRDs unless conversion is served", func(ctx context.Context) {
		p := newOperator().forbid("list", "customresourcedefinitions").install(ctx).start(ctx, longWait)
		p.waitReady()
		Eventually(p.status).Should(haveNoFindings())
	})

	It("needs only get for what the options name", func(ctx context.Context) {
		o, options := newOperator(), longWait
		o.allowOnlyGet(&options)
		p := o.install(ctx).start(ctx, options)
		p.waitReady()
		Expect(o.call(ctx)).To(Succeed())
		Eventually(p.status).Should(haveNoFindings())
		Eventually(ctx, o.isOpen).Should(BeFalse())
	})

	It("reports in a rollout that it could not open the Service at the next cold start", func(ctx context.Context) {
		o := newOperator().forbid("patch", "services")
		o.configuration.Webhooks = o.configuration.Webhooks[:1]
		o.install(ctx).start(ctx, readiness.Options{Proof: readiness.ProofLocal}).waitReady()
		Eventually(o.start(ctx, longWait).status).Should(haveStage(diagnosis.StageService, readiness.OutcomeDelayed, finding(diagnosis.PermissionDenied, "verbs: [patch]")))
	})

	Describe("the proof's level", func() {
		It("local makes no API call, and the variable overrides the option", func(ctx context.Context) {
			GinkgoT().Setenv("WEBHOOKREADY_PROOF", "local")
			options := longWait
			options.Proof = readiness.ProofAPIServer
			p := newOperator().install(ctx).start(ctx, options)
			p.waitReady()
			Expect(p.status()).To(haveStage(diagnosis.StageTrust, readiness.OutcomeSkipped))
			Expect(p.requests.Load()).To(BeZero())
		})

		It("trust changes no Service, and needs to read only the configurations", func(ctx context.Context) {
			options := longWait
			options.Proof = readiness.ProofTrust
			o := newOperator().forbid("list", "services").forbid("list", "endpointslices").forbid("get", "pods").install(ctx)
			before := must(o.liveService(ctx))
			p := o.start(ctx, options)
			p.waitReady()
			Expect(p.status()).To(And(haveNoFindings(), haveStage(diagnosis.StageTrust, readiness.OutcomePassed), haveStage(diagnosis.StageService, readiness.OutcomeSkipped)))
			Expect(o.liveService(ctx)).To(Equal(before))
		})

		It("service does without the canary, and apiserver insists on it", func(ctx context.Context) {
			o, options := newOperator(), longWait
			o.configuration.Webhooks = o.configuration.Webhooks[:1]
			p := o.install(ctx).start(ctx, options)
			p.waitReady()
			Expect(p.status()).To(And(haveStage(diagnosis.StageService, readiness.OutcomePassed), haveStage(diagnosis.StageAPIServer, readiness.OutcomeSkipped)))

			options.Proof = readiness.ProofAPIServer
			insistent := o.start(ctx, options)
			Eventually(insistent.status).Should(haveStage(diagnosis.StageAPIServer, readiness.OutcomeDelayed, finding(diagnosis.CanaryMissing)))
			Expect(insistent.server.Load()).NotTo(envtest.BeReady())
		})
	})
})
