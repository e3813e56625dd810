package envtest

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// routes maps each ClusterIP and port to the endpoints that get its connections.
type routes map[netip.AddrPort][]netip.AddrPort

// startProxies keeps every Path informed, as kube-proxy's watches would.
func (e *Environment) startProxies() error {
	services, slices := e.informers.Core().V1().Services(), e.informers.Discovery().V1().EndpointSlices()
	var inOrder sync.Mutex
	program := func(changed client.Object, _ bool) {
		inOrder.Lock()
		defer inOrder.Unlock()
		namespace := changed.GetNamespace()
		// Listers fail only on a bad selector.
		liveServices, _ := services.Lister().Services(namespace).List(labels.Everything())
		liveSlices, _ := slices.Lister().EndpointSlices(namespace).List(labels.Everything())
		e.network.program(time.Now(), namespace, routesFor(liveServices, liveSlices))
	}
	return errors.Join(onChange(services.Informer(), program), onChange(slices.Informer(), program))
}

func routesFor(services []*corev1.Service, slices []*discoveryv1.EndpointSlice) routes {
	table := routes{}
	for _, service := range services {
		clusterIP, err := netip.ParseAddr(service.Spec.ClusterIP)
		if err != nil {
			continue // Headless, or an ExternalName.
		}
		for _, port := range service.Spec.Ports {
			if isTCP(port) {
				table[netip.AddrPortFrom(clusterIP, uint16(port.Port))] = backends(service.Name, port.Name, slices)
			}
		}
	}
	return table
}

// backends chooses as kube-proxy does: the ready endpoints or, only if there
// are none, those that are terminating but still serving.
func backends(service, portName string, slices []*discoveryv1.EndpointSlice) []netip.AddrPort {
	var ready, draining []netip.AddrPort
	for _, slice := range slices {
		if slice.Labels[discoveryv1.LabelServiceName] != service {
			continue
		}
		for _, port := range slice.Ports {
			if ptr.Deref(port.Name, "") != portName || port.Port == nil {
				continue
			}
			for _, endpoint := range slice.Endpoints {
				ip, err := netip.ParseAddr(endpoint.Addresses[0])
				if err != nil {
					continue // A slice of names.
				}
				address, is := netip.AddrPortFrom(ip, uint16(*port.Port)), endpoint.Conditions
				if ptr.Deref(is.Ready, true) {
					ready = append(ready, address)
				} else if ptr.Deref(is.Serving, true) && ptr.Deref(is.Terminating, false) {
					draining = append(draining, address)
				}
			}
		}
	}
	if len(ready) > 0 {
		return ready
	}
	return draining
}
