package kube

import (
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/webhookready/webhookready/diagnosis"
)

// Verb is an RBAC verb.
type Verb string

// The verbs that the library uses.
const (
	VerbGet    Verb = "get"
	VerbList   Verb = "list"
	VerbWatch  Verb = "watch"
	VerbPatch  Verb = "patch"
	VerbCreate Verb = "create"
)

// DeniedByRBAC tells the authorizer's 403 from that of an admission webhook or
// policy, which only the text does. Of a refused upgrade, newer releases of
// client-go keep nothing but the text.
func DeniedByRBAC(err error) bool {
	return err != nil && strings.Contains(err.Error(), " is forbidden: User ") &&
		(apierrors.IsForbidden(err) || strings.HasPrefix(err.Error(), "unable to upgrade connection"))
}

// Explain turns a failed request into a finding. For a missing permission it
// prints the rule that grants it.
func Explain(err error, q Query, verbs ...Verb) *diagnosis.Finding {
	words := make([]string, len(verbs))
	for i, verb := range verbs {
		words[i] = string(verb)
	}
	finding := &diagnosis.Finding{
		Reason:   diagnosis.APIUnavailable,
		Cause:    fmt.Sprintf("the request to %s %s failed", strings.Join(words, " and "), q),
		Evidence: err.Error(),
		Fix:      "check that the API server is up and reachable from here, and that the credentials are valid",
		Err:      err,
	}
	if !apierrors.IsForbidden(err) && !DeniedByRBAC(err) {
		return finding
	}
	role, names := "a ClusterRole", ""
	if q.Namespace != "" {
		role = "a Role in namespace " + q.Namespace
	}
	// A pod's name is not known when the Role is written.
	if q.Name != "" && q.Resource != Pods && q.Resource != Namespaces {
		names = fmt.Sprintf("resourceNames: [%s], ", q.Name)
	}
	finding.Reason = diagnosis.PermissionDenied
	finding.Cause = fmt.Sprintf("not allowed to %s %s", strings.Join(words, " and "), q)
	finding.Fix = fmt.Sprintf("bind %s with the rule {apiGroups: [%q], resources: [%s], %sverbs: [%s]}",
		role, q.Resource.Group, q.Resource.Plural, names, strings.Join(words, ", "))
	return finding
}

var failedWebhook = regexp.MustCompile(`failed calling webhook "([^"]+)"`)

// FailedWebhook returns the entry that the API server says it could not call.
func FailedWebhook(err error) (name string, failed bool) {
	if err == nil {
		return "", false
	}
	match := failedWebhook.FindStringSubmatch(err.Error())
	if match == nil {
		return "", false
	}
	return match[1], true
}
