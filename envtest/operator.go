package envtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Operator is an installed set of [Manifests]. It has no pods until [Operator.StartPod].
type Operator struct {
	// Namespace is that of the Deployment.
	Namespace string
	// Certificate is the one that Install issued, mounted and injected.
	Certificate Certificate
	// CertDir is mounted in every pod, as a Secret would be.
	CertDir string
	// APIServerPath is the API server's way to this namespace.
	APIServerPath *Path
	// PodPath is every pod's way to this namespace.
	PodPath *Path

	env         *Environment
	zone        *zone
	deployment  *appsv1.Deployment
	serverNames []string

	mu      sync.Mutex
	objects Manifests
	pods    []*Pod
}

// Install creates the objects, which must include a Deployment: the first one
// is the template of the operator's pods. Objects without a namespace go into
// the Deployment's. Install does cert-manager's job and skips its kinds: it
// issues a certificate for the Services, and sets each caBundle that refers to
// the namespace. A Namespace or CRD that exists already is shared.
func (e *Environment) Install(ctx context.Context, manifests Manifests) (*Operator, error) {
	deployment := manifests.deployment()
	if deployment == nil || len(deployment.Spec.Template.Spec.Containers) == 0 {
		return nil, errors.New("the manifests have no Deployment with a container to take the pod template from")
	}
	namespace := manifests.namespace()
	certDir, err := os.MkdirTemp(e.egress.dir, "certs-")
	if err != nil {
		return nil, err
	}
	zone := e.network.zone(namespace)
	o := &Operator{
		Namespace: namespace, CertDir: certDir, APIServerPath: &zone.fromAPIServer, PodPath: &zone.fromPods,
		env: e, zone: zone, deployment: deployment.DeepCopy(), serverNames: serverNames(manifests, namespace),
	}
	o.Certificate = o.NewCertificate()

	// A chart leaves its namespace to Helm.
	implied := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
	if err = o.Add(ctx, append(slices.Clone(manifests), implied)...); err == nil {
		err = o.SetCertificate(o.Certificate)
	}
	if err != nil {
		return nil, errors.Join(err, o.Uninstall(context.WithoutCancel(ctx)))
	}
	return o, nil
}

// Add creates more objects as Install does, for pieces that arrive after the pod.
func (o *Operator) Add(ctx context.Context, objects ...client.Object) error {
	ordered := Manifests(objects).deepCopy()
	slices.SortStableFunc(ordered, func(a, b client.Object) int { return installOrder(a) - installOrder(b) })
	for _, object := range ordered {
		if object.GetObjectKind().GroupVersionKind().Group == "cert-manager.io" {
			continue
		}
		if err := o.create(ctx, object); err != nil {
			return fmt.Errorf("installing %s: %w", describe(object), err)
		}
	}
	return nil
}

// installOrder puts webhook configurations last, lest they refuse the rest.
func installOrder(object client.Object) int {
	switch object.(type) {
	case *corev1.Namespace:
		return 0
	case *apiextensionsv1.CustomResourceDefinition:
		return 1
	}
	if len(serviceReferences(object)) > 0 {
		return 3
	}
	return 2
}

// isShared reports whether object outlives the operator, as it would under Helm.
func isShared(object client.Object) bool { return installOrder(object) <= 1 }

func describe(object client.Object) string {
	return cmp.Or(object.GetObjectKind().GroupVersionKind().Kind, fmt.Sprintf("%T", object)) + " " + object.GetName()
}

func (o *Operator) create(ctx context.Context, object client.Object) error {
	api := o.env.clientFor(object)
	namespaced, err := api.IsObjectNamespaced(object)
	if err != nil {
		return err
	}
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(o.Namespace)
	}
	ours := injectCABundle(object, o.Namespace, o.Certificate.CAPEM)
	err = api.Create(ctx, object)
	if apierrors.IsAlreadyExists(err) && isShared(object) {
		if err = nil; ours {
			err = o.updateCABundle(ctx, object, o.Certificate.CAPEM)
		}
	}
	if err != nil {
		return err
	}
	o.mu.Lock()
	o.objects = append(o.objects, object)
	o.mu.Unlock()
	return o.env.waitUntilInEffect(ctx, object)
}

func (e *Environment) clientFor(object client.Object) client.Client {
	if _, _, err := builtinScheme().ObjectKinds(object); err == nil {
		return e.builtin
	}
	return e.Client
}

func (e *Environment) waitUntilInEffect(ctx context.Context, object client.Object) error {
	switch object := object.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		return stock.WaitForCRDs(e.Config, []*apiextensionsv1.CustomResourceDefinition{object},
			stock.CRDInstallOptions{MaxTime: settleTimeout, PollInterval: settleInterval})
	case *corev1.Service:
		// Otherwise a lag that the test sets next might, or might not, hold back the Service itself.
		clusterIP, _ := netip.ParseAddr(object.Spec.ClusterIP)
		if !clusterIP.IsValid() || !slices.ContainsFunc(object.Spec.Ports, isTCP) {
			return nil
		}
		return settle(ctx, "the proxies to see it", func(context.Context) (bool, error) {
			zone, _ := e.network.lookUp(clusterIP)
			return zone == e.network.zone(object.Namespace), nil
		})
	}
	return nil
}

func isTCP(port corev1.ServicePort) bool { return port.Protocol == corev1.ProtocolTCP }

// SetLag sets the lag of both paths.
func (o *Operator) SetLag(lag time.Duration) {
	o.APIServerPath.SetLag(lag)
	o.PodPath.SetLag(lag)
}

// SetHairpin says whether a pod can reach itself through a Service, as it can
// at first. Without hairpin such a connection is dropped.
func (o *Operator) SetHairpin(enabled bool) { o.zone.noHairpin.Store(!enabled) }

// Uninstall kills the pods, mends the paths, and deletes what was installed
// except Namespaces and CRDs.
func (o *Operator) Uninstall(ctx context.Context) error {
	o.mu.Lock()
	objects, pods := o.objects, o.pods
	o.objects, o.pods = nil, nil
	o.mu.Unlock()

	for _, pod := range pods {
		pod.current().kill()
	}
	var errs []error
	for _, object := range slices.Backward(objects) {
		if !isShared(object) {
			errs = append(errs, client.IgnoreNotFound(o.env.clientFor(object).Delete(ctx, object)))
		}
	}
	for _, pod := range pods {
		errs = append(errs, pod.Delete(ctx))
	}
	o.SetLag(0)
	o.SetHairpin(true)
	o.APIServerPath.SetFault(NoFault)
	o.PodPath.SetFault(NoFault)
	return errors.Join(errs...)
}
