package proof_test

import (
	"crypto/x509"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

func TestProof(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Proof")
}

// A working operator, which specs then break.
var (
	epoch       = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	serviceName = types.NamespacedName{Namespace: "system", Name: "hook"}
	podLabels   = labels.Set{"app": "hook"}
	goodChain   = []*x509.Certificate{{DNSNames: []string{"hook.system.svc"}, NotAfter: epoch.AddDate(1, 0, 0)}}
	goodBundle  = []byte("good")

	validator = webhooks.Entry{
		Kind: webhooks.Validating, Owner: "config", Name: "validate.example.com",
		Service: serviceName, Port: 443, Path: "/validate", CABundle: goodBundle,
	}
	canaryEntry = webhooks.Entry{
		Kind: webhooks.Validating, Owner: "config", Name: "canary.webhookready.github.io",
		Service: serviceName, Port: 443, Path: mark.Path, CABundle: goodBundle,
		Rules: []admissionregistrationv1.RuleWithOperations{{
			Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Update},
			Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"services"}},
		}},
	}
	refused = &diagnosis.Finding{Reason: diagnosis.ConnectionRefused, Cause: "refused", Evidence: "connection refused"}
	apiDown = &diagnosis.Finding{Reason: diagnosis.APIUnavailable, Cause: "no API server"}
)

func defaultPolicy(pod string) proof.Policy {
	return proof.Policy{
		Level: proof.Route, Pod: types.NamespacedName{Namespace: "system", Name: pod}, PodUID: types.UID(pod), Port: 9443,
		Delay: 15 * time.Second, InstallDelay: 10 * time.Minute, InstallWindow: time.Minute, Open: 30 * time.Second, PeerWait: 3 * time.Second,
	}
}

func newService(uid, version string, created time.Time) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: "hook", UID: types.UID(uid), ResourceVersion: version, CreationTimestamp: metav1.NewTime(created)},
		Spec: corev1.ServiceSpec{
			ClusterIP: "192.0.2.200", Selector: podLabels,
			Ports: []corev1.ServicePort{{Port: 443, Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(9443)}},
		},
	}
}

func synced[T any](items ...T) kube.View[T] { return kube.View[T]{Items: items, Synced: true} }

func sources(entries ...webhooks.Entry) []proof.Source {
	return []proof.Source{{Query: kube.Query{Resource: kube.ValidatingConfigurations}, View: synced(entries)}}
}

// goodObservation lacks the pod, the Service and the endpoints.
func goodObservation(entries ...webhooks.Entry) proof.Observation {
	return proof.Observation{
		Certificate: certwatch.State{Chain: goodChain},
		Verify: func(trust certwatch.Trust) *diagnosis.Finding {
			if string(trust.CABundle) == string(goodBundle) {
				return nil
			}
			return &diagnosis.Finding{Reason: diagnosis.UnknownAuthority, Cause: trust.Name}
		},
		Serves:    func(path string) bool { return path == validator.Path },
		Namespace: synced(labels.Set{corev1.LabelMetadataName: "system"}),
		Sources:   sources(entries...),
	}
}
