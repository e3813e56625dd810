package faults_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
)

const (
	serviceName     = "widget-webhook-service"
	mutatingEntry   = "mwidget-v1.example.webhookready.github.io"
	validatingEntry = "vwidget-v1.example.webhookready.github.io"
	canaryEntry     = "canary.webhookready.github.io"

	mutatePath, validatePath, convertPath = "/mutate", "/validate", "/convert"

	fieldOwner = client.FieldOwner("user")
)

// site is a working installation of the example's manifests, with its RBAC and
// no more. Its admission entries cover ConfigMaps, which need no CRD.
type site struct {
	*envtest.Operator
	// ca is in every caBundle.
	ca *testcert.Pair
	// program is what the next pod runs.
	program program

	// The objects as they were deployed.
	service     *corev1.Service
	mutating    *admissionregistrationv1.MutatingWebhookConfiguration
	validating  *admissionregistrationv1.ValidatingWebhookConfiguration
	role        *rbacv1.Role
	clusterRole *rbacv1.ClusterRole
	// crd is nil unless the operator converts.
	crd *apiextensionsv1.CustomResourceDefinition
}

// shape is how a working installation differs from the usual one.
type shape struct {
	namespace  string
	conversion bool
	noCanary   bool
}

func install(ctx context.Context, shape shape) *site {
	GinkgoHelper()
	if shape.namespace == "" {
		shape.namespace = "site-" + rand.String(6)
	}
	const config = "../../examples/config/"
	manifests := must(envtest.ReadManifests(config+"manager.yaml", config+"service.yaml", config+"webhooks.yaml", config+"rbac_webhookready.yaml")).
		In(shape.namespace)
	s := &site{
		ca:          testcert.NewCA(testcert.Spec{Names: []string{"site CA"}}),
		program:     program{paths: []string{mutatePath, validatePath}},
		service:     find[*corev1.Service](manifests),
		mutating:    find[*admissionregistrationv1.MutatingWebhookConfiguration](manifests),
		validating:  find[*admissionregistrationv1.ValidatingWebhookConfiguration](manifests),
		role:        find[*rbacv1.Role](manifests),
		clusterRole: find[*rbacv1.ClusterRole](manifests),
	}
	mutating, validating := &s.mutating.Webhooks[0], &s.validating.Webhooks[0]
	mutating.Rules, mutating.ClientConfig.Service.Path = covering("", "configmaps", admissionregistrationv1.Create), ptr.To(mutatePath)
	validating.Rules, validating.ClientConfig.Service.Path = mutating.Rules, ptr.To(validatePath)
	if shape.noCanary {
		s.validating.Webhooks = s.validating.Webhooks[:1]
	}

	s.Operator = must(env.Install(ctx, manifests))
	DeferCleanup(s.Uninstall)
	s.mount(s.ca.IssueFor(s.serverName()))
	Expect(s.SetCABundle(ctx, s.ca.CertPEM)).To(Succeed())
	s.Certificate.CAPEM = s.ca.CertPEM // What Add injects.
	if shape.conversion {
		s.program.paths = append(s.program.paths, convertPath)
		s.addCRD(ctx)
	}
	s.service, s.mutating, s.validating = live(ctx, s.service), live(ctx, s.mutating), live(ctx, s.validating)
	return s
}

func find[T client.Object](manifests envtest.Manifests) (found T) {
	GinkgoHelper()
	for _, object := range manifests {
		if found, ok := object.(T); ok {
			return found
		}
	}
	Fail(fmt.Sprintf("the manifests have no %T", found))
	return found
}

func covering(group, resource string, operations ...admissionregistrationv1.OperationType) []admissionregistrationv1.RuleWithOperations {
	return []admissionregistrationv1.RuleWithOperations{{
		Operations: operations,
		Rule:       admissionregistrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: []string{resource}},
	}}
}

func (s *site) serverName() string { return serviceName + "." + s.Namespace + ".svc" }
func (s *site) group() string      { return s.Namespace + ".example.com" }
func (s *site) crdName() string    { return "gadgets." + s.group() }

// addCRD installs Gadgets, which are stored as v1 and converted to v2, and stores one.
func (s *site) addCRD(ctx context.Context) {
	GinkgoHelper()
	schema := &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object"}}
	s.crd = &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: s.crdName()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: s.group(), Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: "Gadget", Plural: "gadgets"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{
				{Name: "v1", Served: true, Storage: true, Schema: schema}, {Name: "v2", Served: true, Schema: schema},
			},
			Conversion: &apiextensionsv1.CustomResourceConversion{
				Strategy: apiextensionsv1.WebhookConverter,
				Webhook: &apiextensionsv1.WebhookConversion{
					ConversionReviewVersions: []string{"v1"},
					ClientConfig: &apiextensionsv1.WebhookClientConfig{
						Service: &apiextensionsv1.ServiceReference{Namespace: s.Namespace, Name: serviceName, Path: ptr.To(convertPath)},
					},
				},
			},
		},
	}
	Expect(s.Add(ctx, s.crd)).To(Succeed())
	s.crd = live(ctx, s.crd)
	DeferCleanup(func(ctx context.Context) {
		// Deleting the Gadget must not wait for a webhook that is gone.
		edit(ctx, s.crd, func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Conversion = nil })
		Expect(env.Client.Delete(ctx, s.crd)).To(Succeed())
	})
	// The API server delays a POST while the CRD is new, but not an apply.
	Eventually(ctx, func() error {
		return env.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(s.gadget("v1")), fieldOwner)
	}).Should(Succeed())
}

func (s *site) gadget(version string) *unstructured.Unstructured {
	gadget := &unstructured.Unstructured{}
	gadget.SetAPIVersion(s.group() + "/" + version)
	gadget.SetKind("Gadget")
	gadget.SetNamespace(s.Namespace)
	gadget.SetName("stored")
	return gadget
}

// admit makes the API server call both admission webhooks, once.
func (s *site) admit(ctx context.Context) error {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "call"}}
	if err := env.Client.Create(ctx, object, client.DryRunAll); err != nil {
		return err
	}
	if object.Labels[admittedLabel] == "" {
		return errors.New("admitted without the mutating webhook")
	}
	return nil
}

// convert makes the API server call the conversion webhook, once.
func (s *site) convert(ctx context.Context) error {
	gadget := s.gadget("v2")
	return env.Client.Get(ctx, client.ObjectKeyFromObject(gadget), gadget)
}

// call makes the API server call every webhook, once.
func (s *site) call(ctx context.Context) error {
	if err := s.admit(ctx); err != nil || s.crd == nil {
		return err
	}
	return s.convert(ctx)
}

func (s *site) mount(pair *testcert.Pair) {
	GinkgoHelper()
	s.mountPEM(pair.CertPEM, pair.KeyPEM)
}

func (s *site) mountPEM(cert, key []byte) {
	GinkgoHelper()
	Expect(s.SetCertificate(envtest.Certificate{CertPEM: cert, KeyPEM: key, CAPEM: clientCA.CertPEM})).To(Succeed())
}

func live[T client.Object](ctx context.Context, object T) T {
	GinkgoHelper()
	return must(read(ctx, object))
}

func read[T client.Object](ctx context.Context, object T) (current T, err error) {
	kind, err := env.Client.GroupVersionKindFor(object)
	if err != nil {
		return current, err
	}
	current = must(env.Client.Scheme().New(kind)).(T)
	return current, env.Client.Get(ctx, client.ObjectKeyFromObject(object), current)
}

// edit changes the cluster's copy of an object.
func edit[T client.Object](ctx context.Context, object T, change func(T)) {
	GinkgoHelper()
	Expect(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current := live(ctx, object)
		change(current)
		return env.Client.Update(ctx, current, fieldOwner)
	})).To(Succeed())
}

type (
	clientConfig      = admissionregistrationv1.WebhookClientConfig
	mutatingConfig    = admissionregistrationv1.MutatingWebhookConfiguration
	validatingConfig  = admissionregistrationv1.ValidatingWebhookConfiguration
	validatingWebhook = admissionregistrationv1.ValidatingWebhook
)

// editEntry changes the clientConfig of an admission entry, or that of the CRD for theCRD.
func (s *site) editEntry(ctx context.Context, name string, change func(*clientConfig)) {
	GinkgoHelper()
	switch name {
	case mutatingEntry:
		edit(ctx, s.mutating, func(c *mutatingConfig) { change(&c.Webhooks[0].ClientConfig) })
	case theCRD:
		edit(ctx, s.crd, func(crd *apiextensionsv1.CustomResourceDefinition) {
			stored := crd.Spec.Conversion.Webhook.ClientConfig
			config := clientConfig{CABundle: stored.CABundle, Service: (*admissionregistrationv1.ServiceReference)(stored.Service)}
			change(&config)
			stored.CABundle = config.CABundle
		})
	default:
		s.editValidating(ctx, name, func(entry *validatingWebhook) { change(&entry.ClientConfig) })
	}
}

func (s *site) editValidating(ctx context.Context, name string, change func(*validatingWebhook)) {
	GinkgoHelper()
	edit(ctx, s.validating, func(c *validatingConfig) {
		change(&c.Webhooks[slices.IndexFunc(c.Webhooks, func(entry validatingWebhook) bool { return entry.Name == name })])
	})
}

func (s *site) removeAdmissionEntries(ctx context.Context) {
	GinkgoHelper()
	edit(ctx, s.mutating, func(c *mutatingConfig) { c.Webhooks = nil })
	edit(ctx, s.validating, func(c *validatingConfig) { c.Webhooks = nil })
}

func (s *site) patchService(ctx context.Context, patch string) {
	GinkgoHelper()
	Expect(env.Client.Patch(ctx, s.service.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)), fieldOwner)).To(Succeed())
}

// applyService owns the fields even where their values are the defaults, as Helm 4 and Flux do.
func (s *site) applyService(ctx context.Context, spec string) {
	GinkgoHelper()
	body := fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": %q}, "spec": %s}`, serviceName, spec)
	Expect(env.Client.Patch(ctx, s.service.DeepCopy(), client.RawPatch(types.ApplyPatchType, body), fieldOwner)).To(Succeed())
}

// replaceService deletes the Service, and creates one as deployed but for the change.
func (s *site) replaceService(ctx context.Context, change func(*corev1.ServiceSpec)) {
	GinkgoHelper()
	Expect(client.IgnoreNotFound(env.Client.Delete(ctx, s.service))).To(Succeed())
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: serviceName},
		Spec:       corev1.ServiceSpec{Selector: s.service.Spec.Selector, Ports: slices.Clone(s.service.Spec.Ports)},
	}
	change(&service.Spec)
	Expect(env.Client.Create(ctx, service, fieldOwner)).To(Succeed())
}

// restore makes the site work again, and leaves its pods alone.
func (s *site) restore(ctx context.Context) {
	GinkgoHelper()
	edit(ctx, s.role, func(role *rbacv1.Role) { role.Rules = s.role.Rules })
	edit(ctx, s.clusterRole, func(role *rbacv1.ClusterRole) { role.Rules = s.clusterRole.Rules })
	s.mount(s.ca.IssueFor(s.serverName()))
	edit(ctx, s.mutating, func(c *mutatingConfig) { c.Webhooks = s.mutating.DeepCopy().Webhooks })
	edit(ctx, s.validating, func(c *validatingConfig) { c.Webhooks = s.validating.DeepCopy().Webhooks })
	if s.crd != nil {
		edit(ctx, s.crd, func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec = *s.crd.Spec.DeepCopy() })
	}
	Eventually(ctx, func(g Gomega) {
		service, err := read(ctx, s.service)
		if err != nil || service.Spec.Type != s.service.Spec.Type || service.Spec.ClusterIP == corev1.ClusterIPNone {
			s.replaceService(ctx, func(*corev1.ServiceSpec) {})
			return
		}
		// The API server may still be calling an entry that covered the Service.
		deployed := s.service.DeepCopy().Spec
		service.Spec.Selector, service.Spec.Ports = deployed.Selector, deployed.Ports
		g.Expect(env.Client.Update(ctx, service, fieldOwner)).To(Succeed())
	}).Should(Succeed())
	s.SetLag(0)
	s.SetHairpin(true)
	s.APIServerPath.SetFault(envtest.NoFault)
	s.PodPath.SetFault(envtest.NoFault)
}

func (s *site) expectServiceReleased(ctx context.Context) {
	GinkgoHelper()
	Eventually(ctx, func() (*corev1.Service, error) { return read(ctx, s.service) }).Should(And(
		HaveField("Spec.PublishNotReadyAddresses", BeFalse()),
		HaveField("ManagedFields", Not(ContainElement(HaveField("Manager", "webhookready"))))))
}

// These stand for what differs from site to site in the phrases of a message.
const (
	theNamespace  = "{namespace}"
	theServerName = "{server name}"
	theCRD        = "{CRD}"
	theCertDir    = "{certificate directory}"
	thePort       = "{port}"
)

func (s *site) fillIn(phrase string, port int) string {
	return strings.NewReplacer(theNamespace, s.Namespace, theServerName, s.serverName(), theCRD, s.crdName(),
		theCertDir, s.CertDir, thePort, fmt.Sprint(port)).Replace(phrase)
}
