package envtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// Certificate is a serving certificate, its key, and the CA that signed it.
type Certificate struct {
	CertPEM, KeyPEM, CAPEM []byte
}

// NewCertificate issues a certificate for the operator's Services from a new
// CA. Nothing uses it until [Operator.SetCertificate] and [Operator.SetCABundle].
func (o *Operator) NewCertificate() Certificate {
	ca := testcert.NewCA(testcert.Spec{Names: []string{"envtest CA"}})
	leaf := ca.IssueFor(o.serverNames...)
	return Certificate{CertPEM: leaf.CertPEM, KeyPEM: leaf.KeyPEM, CAPEM: ca.CertPEM}
}

// SetCertificate replaces tls.crt, tls.key and ca.crt in CertDir all at once,
// with a symlink swap as kubelet does. An empty field leaves no file, so the
// zero Certificate is a Secret that has not arrived.
func (o *Operator) SetCertificate(certificate Certificate) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	files := map[string][]byte{
		corev1.TLSCertKey: certificate.CertPEM, corev1.TLSPrivateKeyKey: certificate.KeyPEM, "ca.crt": certificate.CAPEM,
	}
	if err := project(o.CertDir, files); err != nil {
		return fmt.Errorf("mounting the certificate: %w", err)
	}
	return nil
}

func project(dir string, files map[string][]byte) error {
	const dataLink = "..data"
	version, err := os.MkdirTemp(dir, "..version-")
	if err != nil {
		return err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(version, name), content, 0o600); err != nil {
			return err
		}
	}
	data := filepath.Join(dir, dataLink)
	previous, _ := os.Readlink(data)
	errs := []error{os.Symlink(filepath.Base(version), data+"_tmp"), os.Rename(data+"_tmp", data)}
	for name, content := range files {
		visible, target := filepath.Join(dir, name), filepath.Join(dataLink, name)
		if linked, _ := os.Readlink(visible); linked == target && len(content) > 0 {
			continue
		}
		errs = append(errs, os.RemoveAll(visible))
		if len(content) > 0 {
			errs = append(errs, os.Symlink(target, visible))
		}
	}
	if previous != "" {
		errs = append(errs, os.RemoveAll(filepath.Join(dir, previous)))
	}
	return errors.Join(errs...)
}

// SetCABundle sets the caBundle of the operator's webhook entries and CRD
// conversions, in one write for each object, as an injector does.
func (o *Operator) SetCABundle(ctx context.Context, bundle []byte) error {
	o.mu.Lock()
	objects := slices.Clone(o.objects)
	o.mu.Unlock()
	for _, object := range objects {
		if len(serviceReferences(object)) == 0 {
			continue
		}
		if err := client.IgnoreNotFound(o.updateCABundle(ctx, object, bundle)); err != nil {
			return fmt.Errorf("setting the caBundle of %s: %w", describe(object), err)
		}
	}
	return nil
}

func (o *Operator) updateCABundle(ctx context.Context, object client.Object, bundle []byte) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live := object.DeepCopyObject().(client.Object)
		if err := o.env.builtin.Get(ctx, client.ObjectKeyFromObject(object), live); err != nil {
			return err
		}
		if !injectCABundle(live, o.Namespace, bundle) {
			return nil
		}
		return o.env.builtin.Update(ctx, live)
	})
}

// injectCABundle reports whether object refers to a Service in namespace.
func injectCABundle(object client.Object, namespace string, bundle []byte) (injected bool) {
	for _, reference := range serviceReferences(object) {
		if reference.service.Namespace == namespace {
			*reference.caBundle, injected = bundle, true
		}
	}
	return injected
}

type serviceReference struct {
	service  types.NamespacedName
	caBundle *[]byte
}

func serviceReferences(object client.Object) []serviceReference {
	var references []serviceReference
	add := func(config *admissionregistrationv1.WebhookClientConfig) {
		if service := config.Service; service != nil {
			references = append(references, serviceReference{types.NamespacedName{Namespace: service.Namespace, Name: service.Name}, &config.CABundle})
		}
	}
	switch object := object.(type) {
	case *admissionregistrationv1.MutatingWebhookConfiguration:
		for i := range object.Webhooks {
			add(&object.Webhooks[i].ClientConfig)
		}
	case *admissionregistrationv1.ValidatingWebhookConfiguration:
		for i := range object.Webhooks {
			add(&object.Webhooks[i].ClientConfig)
		}
	case *apiextensionsv1.CustomResourceDefinition:
		if c := object.Spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil && c.Webhook.ClientConfig.Service != nil {
			service := c.Webhook.ClientConfig.Service
			references = append(references, serviceReference{types.NamespacedName{Namespace: service.Namespace, Name: service.Name}, &c.Webhook.ClientConfig.CABundle})
		}
	}
	return references
}

// serverNames names the Services in namespace that entries call or, while there are no entries, all of them.
func serverNames(manifests Manifests, namespace string) []string {
	var called, defined []string
	for _, object := range manifests {
		for _, reference := range serviceReferences(object) {
			if reference.service.Namespace == namespace {
				called = append(called, webhooks.ServerName(reference.service))
			}
		}
		if service, ok := object.(*corev1.Service); ok && (service.Namespace == namespace || service.Namespace == "") {
			defined = append(defined, webhooks.ServerName(types.NamespacedName{Namespace: namespace, Name: service.Name}))
		}
	}
	if len(called) == 0 {
		called = defined
	}
	// Any other name is the API server's to refuse, with a better message.
	called = slices.DeleteFunc(called, func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) > 0 })
	slices.Sort(called)
	return slices.Compact(called)
}
