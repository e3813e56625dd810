package main

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var _ = Describe("A manifest whose object exists", Ordered, ContinueOnFailure, func() {
	var g *guard
	var target string
	check := func(ctx context.Context, manifest string, args ...string) result {
		return plugin(ctx, append([]string{"check", target, "-n", g.Namespace, "-f", fileOf(manifest)}, args...)...)
	}
	userWho := func(ctx context.Context, verb string) string {
		user := g.Namespace + verb
		grant(ctx, user,
			rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"list"}},
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"get"}},
			rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps", "secrets"}, Verbs: []string{verb}},
		)
		return "--as=" + user
	}
	const forbiddenSecret = "{apiVersion: v1, kind: Secret, metadata: {name: forbidden}}"

	// The entry sees every write of ConfigMaps and Services, and only the creation of Secrets.
	BeforeAll(func(ctx context.Context) {
		g = running(ctx, func(entry *admissionregistrationv1.ValidatingWebhook) {
			entry.Rules = append(entry.Rules, entry.Rules[0])
			entry.Rules[0].Resources, entry.Rules[1].Resources = []string{"configmaps", "services"}, []string{"secrets"}
			entry.Rules[0].Operations = []admissionregistrationv1.OperationType{admissionregistrationv1.Create, admissionregistrationv1.Update}
			entry.ObjectSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "exempt", Operator: "DoesNotExist"}}}
		})
		target = "vwc/guard-" + g.Namespace
		Eventually(ctx, g.plugin).WithArguments("check").Should(exitWith(exitCallable, "callable (proved)"))
		Expect(env.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: "there"}})).To(Succeed())
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: "forbidden", Labels: map[string]string{"exempt": "yes"}}}
		Expect(env.Client.Create(ctx, secret)).To(Succeed())
	})

	It("is judged by its update where it holds an address that a new one could not get", func(ctx context.Context) {
		service := &corev1.Service{}
		Expect(env.Client.Get(ctx, client.ObjectKey{Namespace: g.Namespace, Name: "guard"}, service)).To(Succeed())
		service.Spec.Type = corev1.ServiceTypeNodePort
		Expect(env.Client.Update(ctx, service)).To(Succeed())
		manifest := fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: guard}, spec: {type: NodePort, clusterIP: %q, ports: [{port: 443, nodePort: %d}]}}",
			service.Spec.ClusterIP, service.Spec.Ports[0].NodePort)
		Expect(check(ctx, manifest)).To(exitWith(exitCallable, "dry-run UPDATE of Service"))
	})

	It("needs only the permission to patch, unlike one that is new", func(ctx context.Context) {
		as := userWho(ctx, "patch")
		Eventually(ctx, check).WithArguments(configMap("there"), as).WithTimeout(10 * time.Second).Should(exitWith(exitCallable, "dry-run UPDATE of ConfigMap"))
		Expect(check(ctx, configMap("new"), as)).To(exitWith(exitCannotTell, "resources: [configmaps], verbs: [create]"))
	})

	It("is not denied if only its creation would be", func(ctx context.Context) {
		Expect(check(ctx, forbiddenSecret, "--expect-denied")).To(exitWith(exitNotCallable, "NotDenied", "dry-run UPDATE of Secret"))
		Expect(check(ctx, configMap("forbidden"), "--expect-denied")).To(exitWith(exitCallable, "denied a dry-run CREATE"))
	})

	It("is judged by a refusal to create it for a user who may not patch", func(ctx context.Context) {
		as := userWho(ctx, "create")
		Eventually(ctx, check).WithArguments(forbiddenSecret, "--expect-denied", as).Should(exitWith(exitCallable, "denied a dry-run CREATE"))
		Expect(check(ctx, configMap("there"), as)).To(exitWith(exitCannotTell, "resources: [configmaps], verbs: [patch]"))
	})

	It("is not found by a generateName", func(ctx context.Context) {
		Expect(check(ctx, "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: there, finalizers: [no-domain]}}")).
			To(exitWith(exitUsage, "dry-run CREATE of ConfigMap"))
	})
})
