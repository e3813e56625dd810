package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
)

const (
	proofVariable   = "WEBHOOKREADY_PROOF"
	enabledVariable = "ENABLE_WEBHOOKS"
)

var levels = map[Proof]proof.Level{
	ProofLocal: proof.Local, ProofTrust: proof.Trust, ProofService: proof.Route, ProofAPIServer: proof.APIServer,
}

// complaints collects the bad values among the options.
type complaints []*diagnosis.Finding

func (c *complaints) add(option, value, want string) {
	*c = append(*c, &diagnosis.Finding{
		Reason:   diagnosis.InvalidOption,
		Cause:    fmt.Sprintf("%s has a bad value, which is ignored", option),
		Evidence: fmt.Sprintf("it is %q", value),
		Fix:      "set it to " + want,
	})
}

// withDefaults returns options that share no slice with o and hold no bad value.
// Proof stays empty if nobody chose one: its default depends on where we run.
func (o Options) withDefaults(proofOverride string) (Options, []*diagnosis.Finding) {
	var bad complaints
	chosen := bad.proof("Options.Proof", string(o.Proof))
	o.Proof = cmp.Or(bad.proof(proofVariable, proofOverride), chosen)

	o.Services = bad.names("Options.Services", o.Services...)
	o.MutatingConfigurations = bad.names("Options.MutatingConfigurations", o.MutatingConfigurations...)
	o.ValidatingConfigurations = bad.names("Options.ValidatingConfigurations", o.ValidatingConfigurations...)
	o.CRDs = bad.names("Options.CRDs", o.CRDs...)
	if pod := o.Pod; pod.Name+pod.Namespace != "" && (!isName(pod.Name) || !isName(pod.Namespace)) {
		bad.add("Options.Pod", pod.String(), "the pod's namespace and name")
		o.Pod.Name, o.Pod.Namespace = "", ""
	}
	o.Checks = slices.DeleteFunc(slices.Clone(o.Checks), func(check healthz.Checker) bool { return check == nil })
	o.Limits = bad.limits(o.Limits)
	if o.Logger.GetSink() == nil {
		o.Logger = logf.Log.WithName("webhookready")
	}
	return o, bad
}

func (c *complaints) proof(option, value string) Proof {
	chosen := Proof(strings.ToLower(strings.TrimSpace(value)))
	if _, valid := levels[chosen]; !valid && chosen != "" {
		c.add(option, value, "local, trust, service or apiserver")
		return ""
	}
	return chosen
}

func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func (c *complaints) names(option string, names ...string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		if !isName(name) {
			c.add(option, name, "bare object names, with no namespace or kind")
		}
		return !isName(name)
	})
}

func (c *complaints) limits(l Limits) Limits {
	set := func(name string, limit *time.Duration, fallback time.Duration) {
		if *limit < 0 {
			c.add("Options.Limits."+name, limit.String(), "a positive duration, or zero for the default")
		}
		if *limit <= 0 {
			*limit = fallback
		}
	}
	set("Delay", &l.Delay, 15*time.Second)
	set("InstallDelay", &l.InstallDelay, max(10*time.Minute, l.Delay))
	set("InstallWindow", &l.InstallWindow, time.Minute)
	set("Open", &l.Open, 30*time.Second)
	set("PeerWait", &l.PeerWait, 3*time.Second)
	set("CallHold", &l.CallHold, 2*time.Second)
	set("CheckHold", &l.CheckHold, 700*time.Millisecond)
	set("DrainMax", &l.DrainMax, max(7*time.Second, l.DrainMin))
	set("DrainMin", &l.DrainMin, min(5*time.Second, l.DrainMax))
	if l.DrainMin > l.DrainMax {
		c.add("Options.Limits.DrainMin", l.DrainMin.String(), "at most DrainMax, which is "+l.DrainMax.String())
		l.DrainMin = l.DrainMax
	}
	return l
}
