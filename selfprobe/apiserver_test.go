package selfprobe_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
)

// accepted stands for the reason of a call that did not fail.
const accepted diagnosis.Reason = ""

var _ = Describe("Beside a real API server", Ordered, ContinueOnFailure, func() {
	var (
		environment *envtest.Environment
		api         client.Client
		entries     int
	)
	BeforeAll(func() {
		if os.Getenv("KUBEBUILDER_ASSETS") == "" {
			Skip("KUBEBUILDER_ASSETS is not set: run make test")
		}
		environment = &envtest.Environment{UseExistingCluster: ptr.To(false), ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute}
		environment.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "127.77.0.0/24").Set("enable-aggregator-routing", "false")
		config, err := environment.Start()
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(environment.Stop)
		api, err = client.New(config, client.Options{})
		Expect(err).NotTo(HaveOccurred())
	})

	// install adds an entry of its own, and returns a write that only it matches.
	install := func(ctx context.Context, target selfprobe.Target, service *admissionregistrationv1.ServiceReference) (write func() error) {
		if entries++; target.ReviewVersions == nil {
			target.ReviewVersions = []string{"v1"}
		}
		meta := metav1.ObjectMeta{Name: fmt.Sprint("case-", entries), Labels: map[string]string{"case": fmt.Sprint(entries)}}
		entry := admissionregistrationv1.ValidatingWebhook{
			Name:         "hook.example.com",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{Service: service, CABundle: target.CABundle},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
			ObjectSelector:          &metav1.LabelSelector{MatchLabels: meta.Labels},
			SideEffects:             ptr.To(admissionregistrationv1.SideEffectClassNone),
			AdmissionReviewVersions: target.ReviewVersions,
		}
		if service == nil {
			entry.ClientConfig.URL = ptr.To("https://" + target.Address + target.Path)
		}
		var configuration client.Object = &admissionregistrationv1.ValidatingWebhookConfiguration{
			ObjectMeta: meta, Webhooks: []admissionregistrationv1.ValidatingWebhook{entry},
		}
		if target.Kind == selfprobe.Mutating {
			configuration = &admissionregistrationv1.MutatingWebhookConfiguration{ObjectMeta: meta, Webhooks: []admissionregistrationv1.MutatingWebhook{{
				Name: entry.Name, ClientConfig: entry.ClientConfig, Rules: entry.Rules, ObjectSelector: entry.ObjectSelector,
				SideEffects: entry.SideEffects, AdmissionReviewVersions: entry.AdmissionReviewVersions,
			}}}
		}
		Expect(api.Create(ctx, configuration)).To(Succeed())
		meta.Namespace = "default"
		return func() error { return api.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, client.DryRunAll) }
	}

	// verdict is what Classify makes of the API server's error.
	verdict := func(err error) diagnosis.Reason {
		GinkgoWriter.Println("the API server says:", err)
		if err == nil || strings.Contains(err.Error(), "denied the request") {
			return accepted
		}
		return selfprobe.Classify(err.Error())
	}

	const v1, v1beta1 = "v1", "v1beta1"
	patch := func(operations, rest string) reply {
		return admission(`"allowed": true, "patch": "` + base64.StdEncoding.EncodeToString([]byte(operations)) + `"` + rest)
	}
	const addData, jsonPatch = `[{"op": "add", "path": "/data", "value": {}}]`, `, "patchType": "JSONPatch"`

	DescribeTable("Admit judges a reply as it does",
		func(ctx context.Context, kind selfprobe.Kind, version string, answer reply, want diagnosis.Reason) {
			var calls atomic.Int32
			target := serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				calls.Add(1)
				answer.ServeHTTP(w, r)
			}))
			target.Kind, target.ReviewVersions = kind, []string{"v9", version}
			write := install(ctx, target, nil)
			var err error
			Eventually(func() int32 { err = write(); return calls.Load() }).ShouldNot(BeZero())
			Expect(verdict(err)).To(Equal(want))

			_, err = selfprobe.Admit(ctx, target, nil)
			Expect(diagnosis.ReasonOf(err)).To(Equal(want), "%v", err)
		},
		Entry("an admission", selfprobe.Validating, v1, allowed, accepted),
		Entry("a denial", selfprobe.Validating, v1, admission(`"allowed": false`), accepted),
		Entry("another content type", selfprobe.Validating, v1, reply{contentType: "text/html", body: allowed.body}, accepted),
		Entry("status 201", selfprobe.Validating, v1, reply{status: 201, body: allowed.body}, accepted),
		Entry("YAML", selfprobe.Validating, v1, reply{body: "apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\nresponse: {uid: '$UID', allowed: true}"}, accepted),
		Entry("status 207", selfprobe.Validating, v1, reply{status: 207, body: allowed.body}, diagnosis.CallFailed),
		Entry("status 404", selfprobe.Validating, v1, reply{status: 404, body: "404 page not found"}, diagnosis.PathNotFound),
		Entry("status 500", selfprobe.Validating, v1, reply{status: 500, body: allowed.body}, diagnosis.CallFailed),
		Entry("no body", selfprobe.Validating, v1, reply{}, diagnosis.BadReview),
		Entry("plain text", selfprobe.Validating, v1, reply{body: "ok"}, diagnosis.BadReview),
		Entry("half a body", selfprobe.Validating, v1, reply{body: allowed.body[:70]}, diagnosis.BadReview),
		Entry("no response", selfprobe.Validating, v1, allowed.with("response", "request"), diagnosis.BadReview),
		Entry("a field in the wrong case", selfprobe.Validating, v1, allowed.with("uid", "UID"), diagnosis.BadReview),
		Entry("a field of the wrong type", selfprobe.Validating, v1, admission(`"allowed": "yes"`), diagnosis.BadReview),
		Entry("another uid", selfprobe.Validating, v1, allowed.with("$UID", "other"), diagnosis.BadReview),
		Entry("no kind", selfprobe.Validating, v1, allowed.with(`"kind": "AdmissionReview",`, ""), diagnosis.BadReview),
		Entry("another version", selfprobe.Validating, v1, allowed.with("/v1", "/v1beta1"), diagnosis.BadReview),
		Entry("a ConversionReview", selfprobe.Validating, v1, conversion(""), diagnosis.BadReview),
		Entry("a validator's patch", selfprobe.Validating, v1, patch(addData, jsonPatch), diagnosis.BadReview),
		Entry("a validator's patchType", selfprobe.Validating, v1, admission(`"allowed": true`+jsonPatch), diagnosis.BadReview),
		Entry("a patch", selfprobe.Mutating, v1, patch(addData, jsonPatch), accepted),
		Entry("a patch without a type", selfprobe.Mutating, v1, patch(addData, ""), diagnosis.BadReview),
		Entry("a type without a patch", selfprobe.Mutating, v1, admission(`"allowed": true`+jsonPatch), diagnosis.BadReview),
		Entry("a patch of another type", selfprobe.Mutating, v1, patch(addData, `, "patchType": "Merge"`), diagnosis.BadReview),
		Entry("an empty patch of another type", selfprobe.Mutating, v1, patch(`[]`, `, "patchType": "Merge"`), accepted),
		Entry("a patch that is no list", selfprobe.Mutating, v1, patch(`{}`, jsonPatch), diagnosis.BadReview),
		Entry("a denial with such a patch", selfprobe.Mutating, v1, patch(`{}`, jsonPatch).with("true", "false"), accepted),
		Entry("v1beta1 with only a response", selfprobe.Validating, v1beta1, reply{body: `{"response": {"allowed": true}}`}, accepted),
		Entry("v1beta1 with an untyped patch", selfprobe.Mutating, v1beta1, patch(addData, "").with("/v1", "/v1beta1"), accepted),
		Entry("v1beta1 with no response", selfprobe.Validating, v1beta1, reply{body: `{}`}, diagnosis.BadReview),
	)

	dated := func(from, to time.Duration) func(*tls.Config) {
		return presenting(ca.Issue(testcert.Spec{Names: []string{"127.0.0.1"}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to)}))
	}
	bundle := func(pem []byte) func() selfprobe.Target {
		return func() selfprobe.Target {
			target := serve(allowed)
			target.CABundle = pem
			return target
		}
	}
	DescribeTable("a connection fails for the same reason",
		func(ctx context.Context, stage func() selfprobe.Target, want diagnosis.Reason) {
			target := stage()
			target.ServerName = ""
			var err error
			write := install(ctx, target, nil)
			Eventually(func() error { err = write(); return err }).Should(HaveOccurred())
			Expect(verdict(err)).To(Equal(want))
			Expect(selfprobe.Admit(ctx, target, nil)).Error().To(failWith(want))
		},
		Entry("a closed port", func() selfprobe.Target { return selfprobe.Target{Address: closedAddress()} }, diagnosis.ConnectionRefused),
		Entry("another name", func() selfprobe.Target { return serve(allowed, presenting(ca.IssueFor("127.0.0.2"))) }, diagnosis.WrongName),
		Entry("no address in the certificate", func() selfprobe.Target { return serve(allowed, presenting(ca.IssueFor(serviceName))) }, diagnosis.WrongName),
		Entry("expired", func() selfprobe.Target { return serve(allowed, dated(-2*time.Hour, -time.Hour)) }, diagnosis.CertificateExpired),
		Entry("early", func() selfprobe.Target { return serve(allowed, dated(time.Hour, 2*time.Hour)) }, diagnosis.CertificateNotYetValid),
		Entry("another CA", bundle(testcert.NewCA(testcert.Spec{}).CertPEM), diagnosis.UnknownAuthority),
		Entry("a bundle behind a byte order mark", bundle(append([]byte("\ufeff"), ca.CertPEM...)), diagnosis.CABundleInvalid),
	)

	DescribeTable("Classify knows its words for a Service that it cannot resolve",
		func(ctx context.Context, name string, spec *corev1.ServiceSpec, want diagnosis.Reason) {
			if spec != nil {
				Expect(api.Create(ctx, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: *spec})).To(Succeed())
			}
			write := install(ctx, selfprobe.Target{}, &admissionregistrationv1.ServiceReference{Namespace: "default", Name: name})
			Eventually(func() diagnosis.Reason { return verdict(write()) }).Should(Equal(want))
		},
		Entry("absent", "absent", nil, diagnosis.ServiceMissing),
		Entry("headless", "headless", &corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}, diagnosis.ServiceUnsupported),
		Entry("without the port", "portless", &corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 8443}}}, diagnosis.ServicePortMissing),
	)

	Describe("converting", func() {
		var (
			answer atomic.Pointer[reply]
			target selfprobe.Target
			stored *unstructured.Unstructured
		)
		thing := func(version string) *unstructured.Unstructured {
			return &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "example.com/" + version, "kind": "Thing", "metadata": map[string]any{"name": "one"},
			}}
		}
		BeforeAll(func(ctx context.Context) {
			answer.Store(&reply{status: http.StatusInternalServerError})
			target = serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answer.Load().ServeHTTP(w, r) }))
			schema := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}}
			crd := &apiextensionsv1.CustomResourceDefinition{
				ObjectMeta: metav1.ObjectMeta{Name: "things.example.com"},
				Spec: apiextensionsv1.CustomResourceDefinitionSpec{
					Group: "example.com", Scope: apiextensionsv1.ClusterScoped,
					Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "things", Kind: "Thing"},
					Versions: []apiextensionsv1.CustomResourceDefinitionVersion{
						{Name: "v1", Served: true, Storage: true, Schema: schema}, {Name: "v2", Served: true, Schema: schema},
					},
					Conversion: &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
						ConversionReviewVersions: []string{"v1"},
						ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: ptr.To("https://" + target.Address + target.Path), CABundle: ca.CertPEM},
					}},
				},
			}
			Expect(envtest.InstallCRDs(environment.Config, envtest.CRDInstallOptions{
				CRDs: []*apiextensionsv1.CustomResourceDefinition{crd}, MaxTime: time.Minute,
			})).To(HaveLen(1))
			stored = thing("v1")
			Expect(api.Create(ctx, stored)).To(Succeed())
		})

		const object = `{"apiVersion": "example.com/v2", "kind": "Thing", "metadata": {"name": "one", "uid": "$OBJECT"}}`
		good := conversion(object)
		DescribeTable("Convert judges a reply as it does",
			func(ctx context.Context, canned reply, want diagnosis.Reason) {
				answer.Store(ptr.To(canned.with("$OBJECT", string(stored.GetUID()))))
				Expect(verdict(api.Get(ctx, client.ObjectKeyFromObject(stored), thing("v2")))).To(Equal(want))

				_, err := selfprobe.Convert(ctx, target, &apiextensionsv1.ConversionRequest{
					DesiredAPIVersion: "example.com/v2", Objects: []runtime.RawExtension{{Object: stored}},
				})
				Expect(diagnosis.ReasonOf(err)).To(Equal(want), "%v", err)
			},
			Entry("a conversion", good, accepted),
			Entry("a new label", good.with(`"name"`, `"labels": {"a": "b"}, "name"`), accepted),
			Entry("status 404", reply{status: 404}, diagnosis.PathNotFound),
			Entry("no response", good.with("response", "request"), diagnosis.BadReview),
			Entry("another uid", good.with("$UID", "other"), diagnosis.BadReview),
			Entry("no kind", good.with(`"kind": "ConversionReview",`, ""), diagnosis.BadReview),
			Entry("a failure", good.with("Success", "Failure"), diagnosis.BadReview),
			Entry("no object", conversion(""), diagnosis.BadReview),
			Entry("two objects", conversion(object+","+object), diagnosis.BadReview),
			Entry("the old version", good.with("com/v2", "com/v1"), diagnosis.BadReview),
			Entry("another kind of object", good.with("Thing", "Other"), diagnosis.BadReview),
			Entry("another name", good.with("one", "two"), diagnosis.BadReview),
			Entry("another object's uid", good.with("$OBJECT", "other"), diagnosis.BadReview),
			Entry("a bad label", good.with(`"name"`, `"labels": {"a b": "c"}, "name"`), diagnosis.BadReview),
			Entry("an annotation that is no string", good.with(`"name"`, `"annotations": {"a": 1}, "name"`), diagnosis.BadReview),
		)
	})
})
