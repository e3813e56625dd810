package webhooks

import (
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Endpoint is one port of one pod behind a Service.
type Endpoint struct {
	// Service is in the namespace of the EndpointSlice.
	Service string
	// Pod and PodUID are empty for an endpoint that is not a pod.
	Pod    string
	PodUID types.UID
	IP     string
	// PortName is that of the Service's port. Port is zero where the pod
	// declares no port of the targetPort's name.
	PortName string
	Port     int32

	Ready, Serving, Terminating bool
}

// Address returns ip:port.
func (e Endpoint) Address() string { return net.JoinHostPort(e.IP, strconv.Itoa(int(e.Port))) }

// Family returns the address family of the endpoint's IP.
func (e Endpoint) Family() corev1.IPFamily {
	if strings.Contains(e.IP, ":") {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// String names the pod, or failing that the address.
func (e Endpoint) String() string {
	if e.Pod == "" {
		return e.IP
	}
	return e.Pod
}

// FromSlice returns an Endpoint for each TCP port of each endpoint.
func FromSlice(slice *discoveryv1.EndpointSlice) []Endpoint {
	if slice.AddressType == discoveryv1.AddressTypeFQDN {
		return nil // kube-proxy ignores these.
	}
	ports := slice.Ports
	if len(ports) == 0 {
		ports = []discoveryv1.EndpointPort{{}}
	}
	var endpoints []Endpoint
	for _, listed := range slice.Endpoints {
		if len(listed.Addresses) == 0 {
			continue
		}
		endpoint := Endpoint{
			Service:     slice.Labels[discoveryv1.LabelServiceName],
			IP:          listed.Addresses[0],
			Ready:       ptr.Deref(listed.Conditions.Ready, true),
			Terminating: ptr.Deref(listed.Conditions.Terminating, false),
		}
		endpoint.Serving = ptr.Deref(listed.Conditions.Serving, endpoint.Ready)
		if ref := listed.TargetRef; ref != nil && ref.Kind == "Pod" {
			endpoint.Pod, endpoint.PodUID = ref.Name, ref.UID
		}
		for _, port := range ports {
			if ptr.Deref(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
				endpoint.PortName, endpoint.Port = ptr.Deref(port.Name, ""), ptr.Deref(port.Port, 0)
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	return endpoints
}
