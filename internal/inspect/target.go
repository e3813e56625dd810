package inspect

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation/path"
)

type targetKind string

const (
	wholeCluster     targetKind = ""
	deploymentTarget targetKind = "deployment"
	serviceTarget    targetKind = "service"
	mutatingTarget   targetKind = "mutatingwebhookconfiguration"
	validatingTarget targetKind = "validatingwebhookconfiguration"
	crdTarget        targetKind = "crd"
)

var targetKinds = map[string]targetKind{
	"deployment": deploymentTarget, "deploy": deploymentTarget,
	"service": serviceTarget, "svc": serviceTarget,
	"mutatingwebhookconfiguration": mutatingTarget, "mutating": mutatingTarget, "mwc": mutatingTarget,
	"validatingwebhookconfiguration": validatingTarget, "validating": validatingTarget, "vwc": validatingTarget,
	"customresourcedefinition": crdTarget, "crd": crdTarget,
}

// TargetKinds returns the usual spelling of each kind of target.
func TargetKinds() []string {
	return []string{string(deploymentTarget), string(serviceTarget), string(mutatingTarget), string(validatingTarget), string(crdTarget)}
}

// Target selects webhook entries. The zero value selects the whole cluster's.
type Target struct {
	kind targetKind
	name string
}

// ParseTarget reads KIND/NAME, with the kind spelled in any way that kubectl
// accepts or prints. The empty string is the whole cluster.
func ParseTarget(text string) (Target, error) {
	if text == "" {
		return Target{}, nil
	}
	spelling, name, _ := strings.Cut(strings.TrimSpace(text), "/")
	kind, known := parseKind(spelling)
	if !known || name == "" {
		return Target{}, fmt.Errorf("the target %q is not KIND/NAME, with KIND one of %s", text, strings.Join(TargetKinds(), ", "))
	}
	if problems := path.IsValidPathSegmentName(name); len(problems) > 0 {
		return Target{}, fmt.Errorf("the name in the target %q %s", text, problems[0])
	}
	return Target{kind: kind, name: name}, nil
}

func parseKind(spelling string) (targetKind, bool) {
	resource, _, _ := strings.Cut(strings.ToLower(spelling), ".")
	kind, known := targetKinds[strings.TrimSuffix(resource, "s")]
	return kind, known
}

func (t Target) String() string {
	if t.kind == wholeCluster {
		return "cluster"
	}
	return string(t.kind) + "/" + t.name
}

func (t Target) isConfiguration() bool { return t.kind == mutatingTarget || t.kind == validatingTarget }
