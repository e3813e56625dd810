//go:build e2e

package e2e_test

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/test/fixture"
)

var _ = Describe("The chart's admission policy", Label("policy", "ci"), func() {
	It("allows the library's writes to the Service and refuses any other", func(ctx context.Context) {
		c := anyCluster(ctx)
		release := newHelmRelease(ctx, c, 4)
		name := metav1.ObjectMeta{Name: "widget-webhookready"}
		policy := &admissionregistrationv1.ValidatingAdmissionPolicy{ObjectMeta: name}
		DeferCleanup(func(ctx context.Context) {
			Expect(client.IgnoreNotFound(c.Client.Delete(ctx, &admissionregistrationv1.ValidatingAdmissionPolicyBinding{ObjectMeta: name}))).To(Succeed())
			Expect(client.IgnoreNotFound(c.Client.Delete(ctx, policy))).To(Succeed())
		})
		patchAs := func(config *rest.Config) func(string) error {
			services := kubernetes.NewForConfigOrDie(config).CoreV1().Services(release.Namespace)
			return func(patch string) error {
				_, err := services.Patch(ctx, release.Service.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
				return err
			}
		}
		impersonating := rest.CopyConfig(c.Config)
		impersonating.Impersonate.UserName = "system:serviceaccount:" + release.Namespace + ":" + release.Deployment.Spec.Template.Spec.ServiceAccountName
		asOperator, asAdmin := patchAs(impersonating), patchAs(c.Config)
		beRefused := MatchError(ContainSubstring("may change only spec.publishNotReadyAddresses"))

		By("installing the policy before any pod")
		values := []string{"--wait", "--set", "webhookready.admissionPolicy=true,webhookready.proof=apiserver,sample.hooks={post-upgrade}"}
		Expect(release.helm(ctx, "install", append(values, "--set", "replicas=0")...)).To(Succeed())
		attempt := 0
		Eventually(ctx, func() error {
			attempt++
			return asOperator(fmt.Sprintf(`{"metadata": {"annotations": {"attempt": "%d"}}}`, attempt))
		}).Should(beRefused)
		Eventually(ctx, func() (*admissionregistrationv1.ValidatingAdmissionPolicy, error) {
			return fixture.Live(ctx, c, policy)
		}).Should(HaveField("Status.TypeChecking", HaveValue(HaveField("ExpressionWarnings", BeEmpty()))))

		By("letting the library open the Service, call the canary and release the Service")
		Expect(release.helm(ctx, "upgrade", values...)).To(Succeed())
		expectCleanStart(ctx, release.Operator)
		Expect(libraryWarnings(ctx, release.Operator)).NotTo(ContainElement(HaveField("Message", ContainSubstring("ValidatingAdmissionPolicy"))))

		By("refusing the operator everything else")
		for _, patch := range []string{
			`{"spec": {"selector": {"control-plane": "other"}}}`,
			`{"spec": {"selector": null}}`,
			`{"spec": {"ports": [{"port": 443, "targetPort": 8443}]}}`,
			`{"spec": {"externalIPs": ["192.0.2.99"]}}`,
			`{"spec": {"type": "NodePort"}}`,
			`{"spec": {"publishNotReadyAddresses": true, "sessionAffinity": "ClientIP"}}`,
			`{"metadata": {"labels": {"webhookready.github.io/canary": "stored"}}}`,
			`{"metadata": {"labels": null}}`,
			`{"metadata": {"annotations": {"new": "one"}}}`,
			`{"metadata": {"finalizers": ["example.com/hold"]}}`,
		} {
			Expect(asOperator(patch)).To(beRefused, patch)
		}

		By("refusing others nothing")
		Expect(asAdmin(`{"metadata": {"annotations": {"new": "one"}}}`)).To(Succeed())
	})
})
