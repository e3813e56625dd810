package envtest

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

// serviceRange is loopback, so that a stray dial cannot leave the machine.
const serviceRange = "127.77.0.0/20"

var log = logf.Log.WithName("routed-envtest")

var builtinScheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)))
	return scheme
})

// Environment is an API server whose Services route. It stands in for kubelet,
// kube-proxy and the EndpointSlice controller, and for no other controller.
// Its methods, and those of its operators and pods, may be called concurrently.
type Environment struct {
	// Config is an administrator's.
	Config *rest.Config
	// Client is an administrator's, with no cache. It uses the base's Scheme, if there is one.
	Client client.Client

	base      *stock.Environment
	builtin   client.Client
	clientset kubernetes.Interface
	informers informers.SharedInformerFactory
	network   *network
	egress    *egress
	tasks     *tasks
	stop      func() error
}

// Start starts etcd and kube-apiserver through base, which may be nil and must
// not have been started. Use base for the binaries' directory, the Scheme and
// API server flags, but give webhook configurations and CRDs that convert to
// [Environment.Install]: base would rewrite them.
func Start(base *stock.Environment) (*Environment, error) {
	if base == nil {
		base = &stock.Environment{}
	}
	if ptr.Deref(base.UseExistingCluster, false) || base.Config != nil {
		return nil, errors.New("a routed environment starts its own API server: pass a base that is not started and does not use an existing cluster")
	}
	base.UseExistingCluster = ptr.To(false) // Whatever USE_EXISTING_CLUSTER says.

	e := &Environment{base: base, tasks: newTasks(), network: newNetwork()}
	e.stop = sync.OnceValue(e.shutDown)
	if err := e.start(); err != nil {
		return nil, errors.Join(err, e.Stop())
	}
	return e, nil
}

func (e *Environment) start() (err error) {
	if e.egress, err = startEgress(e.network, e.tasks); err != nil {
		return fmt.Errorf("listening for the API server's calls: %w", err)
	}
	e.base.ControlPlane.GetAPIServer().Configure().
		Set("egress-selector-config-file", e.egress.configFile()).
		Set("service-cluster-ip-range", serviceRange)

	restore := exemptServicesFromProxy()
	e.Config, err = e.base.Start()
	restore()
	if err != nil {
		return fmt.Errorf("starting etcd and kube-apiserver (is KUBEBUILDER_ASSETS set?): %w", err)
	}

	if e.clientset, err = kubernetes.NewForConfig(e.Config); err != nil {
		return err
	}
	if e.builtin, err = client.New(e.Config, client.Options{Scheme: builtinScheme()}); err != nil {
		return err
	}
	if e.Client, err = client.New(e.Config, client.Options{Scheme: e.base.Scheme}); err != nil {
		return err
	}

	e.informers = informers.NewSharedInformerFactory(e.clientset, 0)
	if err := errors.Join(e.startEndpointSliceController(), e.startProxies(), e.watchDeletions()); err != nil {
		return err
	}
	e.informers.Start(e.tasks.ctx.Done())
	ctx, cancel := context.WithTimeout(e.tasks.ctx, settleTimeout)
	defer cancel()
	for kind, synced := range e.informers.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return fmt.Errorf("the API server did not list %v within %s", kind, settleTimeout)
		}
	}
	return nil
}

// Stop kills every pod, waits for each [Main] to return, and stops the API server.
func (e *Environment) Stop() error { return e.stop() }

func (e *Environment) shutDown() error {
	err := e.tasks.stop()
	if e.informers != nil {
		e.informers.Shutdown()
	}
	if e.base.ControlPlane.Etcd != nil { // Set once base has tried to start.
		err = errors.Join(err, e.base.Stop())
	}
	if e.egress != nil {
		err = errors.Join(err, e.egress.removeFiles())
	}
	return err
}

// onChange calls changed with every object that the informer sees come, change or go.
func onChange(informer cache.SharedInformer, changed func(object client.Object, gone bool)) error {
	notify := func(object any, gone bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		if object, ok := object.(client.Object); ok {
			changed(object, gone)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { notify(object, false) },
		UpdateFunc: func(_, object any) { notify(object, false) },
		DeleteFunc: func(object any) { notify(object, true) },
	})
	return err
}
