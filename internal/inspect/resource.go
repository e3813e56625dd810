package inspect

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// probeName begins the name of every object that the plugin makes up.
const probeName = "webhookready-dry-run"

// resource is one version of a kind that honours dry runs.
type resource struct {
	schema.GroupVersionResource
	kind       string
	namespaced bool
	// sample is the JSON of a small object, without its type and metadata.
	sample string
	// crd is empty for a built-in. converted means that this version is not the stored one.
	crd       string
	converted bool
	// versions are all that are served, which matchPolicy Equivalent treats alike.
	versions []string
}

const (
	podSpec = `{"restartPolicy":%q,"automountServiceAccountToken":false,
		"securityContext":{"runAsNonRoot":true,"seccompProfile":{"type":"RuntimeDefault"}},
		"containers":[{"name":"probe","image":"webhookready.invalid/never-pulled:0",
			"securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}`
	workloadSpec = `{"spec":{"selector":{"matchLabels":{"app":"probe"}},"template":{"metadata":{"labels":{"app":"probe"}},"spec":%s}}}`
)

// builtins are the built-in resources that probes may use, the plainest first.
// It is a fixed list because an aggregated API may ignore dryRun and store the object.
func builtins() []resource {
	workload := fmt.Sprintf(workloadSpec, fmt.Sprintf(podSpec, "Always"))
	job := fmt.Sprintf(`{"spec":{"template":{"spec":`+podSpec+`}}}`, "Never")
	in := func(group, plural, kind, sample string) resource {
		return resource{
			GroupVersionResource: schema.GroupVersionResource{Group: group, Version: "v1", Resource: plural},
			kind:                 kind, namespaced: plural != "namespaces", sample: sample,
		}
	}
	return []resource{
		in("", "configmaps", "ConfigMap", `{}`),
		in("", "pods", "Pod", fmt.Sprintf(`{"spec":`+podSpec+`}`, "Never")),
		in("", "services", "Service", `{"spec":{"clusterIP":"None"}}`),
		in("", "serviceaccounts", "ServiceAccount", `{}`),
		in("", "secrets", "Secret", `{}`),
		in("", "namespaces", "Namespace", `{}`),
		in("", "persistentvolumeclaims", "PersistentVolumeClaim",
			`{"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Mi"}}}}`),
		in("apps", "deployments", "Deployment", workload),
		in("apps", "statefulsets", "StatefulSet", workload),
		in("apps", "daemonsets", "DaemonSet", workload),
		in("apps", "replicasets", "ReplicaSet", workload),
		in("batch", "jobs", "Job", job),
		in("batch", "cronjobs", "CronJob", `{"spec":{"schedule":"0 0 1 1 *","suspend":true,"jobTemplate":`+job+`}}`),
		in("networking.k8s.io", "ingresses", "Ingress", `{"spec":{"rules":[{"host":"webhookready.invalid"}]}}`),
		in("networking.k8s.io", "networkpolicies", "NetworkPolicy", `{"spec":{"podSelector":{"matchLabels":{"app":"probe"}}}}`),
		in("policy", "poddisruptionbudgets", "PodDisruptionBudget", `{"spec":{"maxUnavailable":1}}`),
		in("rbac.authorization.k8s.io", "roles", "Role", `{}`),
	}
}
