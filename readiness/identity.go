package readiness

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// mountedToken is where kubelet puts a pod's token.
const mountedToken = "/var/run/secrets/kubernetes.io/serviceaccount/token"

// identity is the pod that the process runs in. Its zero value means outside a cluster.
type identity struct {
	pod types.NamespacedName
	uid types.UID
}

// findIdentity reads the pod from the ServiceAccount token, which is right
// even with hostNetwork or spec.hostname and needs no downward API.
func findIdentity(config *rest.Config, named types.NamespacedName) identity {
	var found identity
	if config != nil {
		token, hostname := config.BearerToken, ""
		if stored, err := os.ReadFile(config.BearerTokenFile); err == nil {
			token = string(stored)
		}
		if config.BearerTokenFile == mountedToken {
			hostname, _ = os.Hostname()
		}
		found = identityOf(token, hostname)
	}
	if named.Name != "" && named != found.pod {
		return identity{pod: named}
	}
	return found
}

// identityOf does not verify the token: it is our own. One that is bound to no
// pod gives only the namespace, and the pod is then taken to be podName.
func identityOf(token, podName string) identity {
	var claims struct {
		Bound struct {
			Namespace string `json:"namespace"`
			Pod       struct {
				Name string    `json:"name"`
				UID  types.UID `json:"uid"`
			} `json:"pod"`
		} `json:"kubernetes.io"`
		LegacyNamespace string `json:"kubernetes.io/serviceaccount/namespace"`
	}
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return identity{}
	}
	if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err != nil || json.Unmarshal(payload, &claims) != nil {
		return identity{}
	}
	found := identity{types.NamespacedName{Namespace: claims.Bound.Namespace, Name: claims.Bound.Pod.Name}, claims.Bound.Pod.UID}
	if found.pod.Namespace == "" {
		found.pod.Namespace = claims.LegacyNamespace
	}
	if found.pod.Name == "" {
		found.pod.Name = podName
	}
	if !isName(found.pod.Namespace) || !isName(found.pod.Name) {
		return identity{}
	}
	return found
}
