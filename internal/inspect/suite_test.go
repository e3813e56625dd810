package inspect

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/internal/webhooks"
)

func TestInspect(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "inspect")
}

var (
	hooks   = types.NamespacedName{Namespace: "system", Name: "hooks"}
	testCA  = testcert.NewCA(testcert.Spec{Names: []string{"test CA"}})
	widgets = resource{
		GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"},
		kind:                 "Widget", namespaced: true, sample: "{}", crd: "widgets.example.com", versions: []string{"v1", "v2"},
	}
	createWidget = request{resource: widgets, operation: create, namespace: "default"}
)

func rule(group, version, plural string, operations ...admissionregistrationv1.OperationType) []admissionregistrationv1.RuleWithOperations {
	return []admissionregistrationv1.RuleWithOperations{{
		Operations: operations,
		Rule:       admissionregistrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{version}, Resources: []string{plural}},
	}}
}

func testEntry(kind webhooks.Kind, name string) entry {
	return entry{Entry: webhooks.Entry{
		Kind: kind, Owner: "config", Name: name, Service: hooks, Port: 443, Path: "/" + name, CABundle: testCA.CertPEM,
		Rules: rule("example.com", "v1", "widgets", create, update),
	}}
}

func chainFor(name string) []*x509.Certificate {
	return []*x509.Certificate{testCA.IssueFor(name).Certificate}
}

// healthy has a mutating and a validating entry on three pods, and a dry run that passed.
func healthy() *observation {
	b := &backend{troubles: map[string]trouble{}, service: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: hooks.Namespace, Name: hooks.Name},
		Spec:       corev1.ServiceSpec{ClusterIP: "192.0.2.100", Selector: map[string]string{"app": "hooks"}, Ports: []corev1.ServicePort{{Port: 443}}},
	}}
	o := &observation{
		at:         time.Now(),
		entries:    []entry{testEntry(webhooks.Mutating, "m"), testEntry(webhooks.Validating, "v")},
		resources:  append(builtins(), widgets),
		namespaces: map[string]labels.Set{"default": {}, "system": {}},
		backends:   map[types.NamespacedName]*backend{hooks: b},
		dryRuns:    []dryRun{{request: createWidget}},
		sights:     map[socket]*sight{},
	}
	for i := range 3 {
		name := fmt.Sprint("pod-", i)
		b.endpoints = append(b.endpoints, webhooks.Endpoint{Pod: name, IP: fmt.Sprint("192.0.2.", i+1), Port: 9443, Ready: true, Serving: true})
		b.pods = append(b.pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{"app": "hooks", "pod-template-hash": fmt.Sprint(i)},
			OwnerReferences: []metav1.OwnerReference{{Name: fmt.Sprint("operator-", i), Controller: ptr.To(true)}},
		}})
		o.sights[socket{hooks, name, 9443}] = &sight{chain: chainFor("hooks.system.svc"), served: map[string]bool{"/m": true, "/v": true}}
	}
	return o
}

func (o *observation) sightOf(i int) *sight {
	return o.sights[socket{hooks, fmt.Sprint("pod-", i), 9443}]
}

func denial(name, words string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid,
		Message: fmt.Sprintf("admission webhook %q denied the request: %s", name, words),
	}}
}

func failure(name, why string) error {
	return apierrors.NewInternalError(fmt.Errorf(`failed calling webhook %q: failed to call webhook: Post "https://hooks.system.svc:443/%s?timeout=10s": %s`, name, name, why))
}

var (
	errInvalid   = apierrors.NewInvalid(schema.GroupKind{Kind: "Widget"}, probeName, nil)
	errForbidden = apierrors.NewForbidden(widgets.GroupResource(), "", fmt.Errorf("%s cannot create them", `User "viewer"`))
)
