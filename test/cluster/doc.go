// Package cluster runs a real two-host Kubernetes cluster on one Linux machine.
//
// [Start] puts etcd, the API server, the controller manager, the scheduler and a
// kube-proxy on one host, and containerd, kubelet and a second kube-proxy on
// another. A host is a network namespace with no uplink and no name, so no packet
// leaves the machine and any number of clusters can run at once. [Connect] wraps
// a cluster that already exists.
package cluster
