package proof

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

const stallAdvice = "; this pod stays unready until then, so an install or rollout stalls if the caBundle is written only by a post-install hook, " +
	"or only by the leader for its own certificate: inject it earlier, share one Secret among the replicas, or set WEBHOOKREADY_PROOF=local"

func (s *step) trust(scope scope) {
	const stage = diagnosis.StageTrust
	s.add(stage, Unproved, s.seen.NoAccess)
	current, complete := s.readSources()
	switch {
	case s.seen.NoAccess != nil:
	case s.seen.Certificate.Fault != nil || s.seen.leaf() == nil:
		s.add(stage, Unproved, pending("a usable certificate"))
	case len(scope.entries) > 0:
		s.verifyEntries(scope.entries, current)
	case current && complete:
		s.noEntries(scope)
	}
	if pod, known := s.seen.pod(); known {
		for _, entry := range scope.entries {
			s.add(stage, Advice, entry.BlocksOwnPods(s.namespace(), pod.Labels))
		}
	}
	for _, t := range scope.targets {
		s.add(stage, Advice, s.blockedEndpoints(t))
	}
}

func (s *step) blockedEndpoints(t *target) *diagnosis.Finding {
	if t.selects {
		for _, entry := range t.entries {
			if finding := entry.BlocksOwnEndpoints(s.namespace(), t.service.Service); finding != nil {
				return finding
			}
		}
	}
	return nil
}

func (s *step) trusts(entry webhooks.Entry) bool {
	return slices.ContainsFunc(s.trusted, func(bundle []byte) bool { return bytes.Equal(bundle, entry.CABundle) })
}

// readSources reports whether all that could hold entries has been read, and all that was named exists.
func (s *step) readSources() (current, complete bool) {
	current, complete = true, true
	for _, source := range s.seen.Sources {
		current = current && source.Live()
		switch {
		case source.Fault != nil:
			s.add(diagnosis.StageTrust, Unproved, source.Fault)
		case !source.Synced:
			s.add(diagnosis.StageTrust, Unproved, pending("the first read of "+source.Query.String()))
		case source.Query.Name != "" && len(source.Items) == 0:
			complete = false
			s.add(diagnosis.StageTrust, Unproved, &diagnosis.Finding{
				Reason:   diagnosis.ConfigurationMissing,
				Cause:    fmt.Sprintf("%s does not exist", source.Query),
				Evidence: "readiness.Options names it, and the API server does not have it",
				Fix:      "install it, or correct the name in the options",
			})
		}
	}
	return current, complete
}

// verifyEntries blocks only on current knowledge, which a fix is sure to change.
func (s *step) verifyEntries(entries []webhooks.Entry, current bool) {
	var distrust []diagnosis.Finding
	groups := groupByTrust(entries)
	for _, group := range groups {
		if finding := s.seen.Verify(group); finding != nil {
			distrust = append(distrust, *finding)
		} else {
			s.trusted = append(s.trusted, group.CABundle)
		}
	}
	effect := Unproved
	if current && len(distrust) == len(groups) {
		effect = Block
	}
	for _, finding := range distrust {
		if effect == Block && !s.wasReady() && finding.Reason != diagnosis.WrongName {
			finding.Fix += stallAdvice
		}
		s.add(diagnosis.StageTrust, effect, &finding)
	}
}

// groupByTrust makes one finding of entries that fail alike.
func groupByTrust(entries []webhooks.Entry) []certwatch.Trust {
	var groups []certwatch.Trust
	var names [][]string
	for _, entry := range entries {
		serverName := webhooks.ServerName(entry.Service)
		i := slices.IndexFunc(groups, func(group certwatch.Trust) bool {
			return group.ServerName == serverName && bytes.Equal(group.CABundle, entry.CABundle)
		})
		if i < 0 {
			i, groups, names = len(groups), append(groups, certwatch.Trust{ServerName: serverName, CABundle: entry.CABundle}), append(names, nil)
		}
		names[i] = append(names[i], entry.String())
	}
	for i := range groups {
		groups[i].Name = plaintext.List(names[i])
	}
	return groups
}

// noEntries tells entries that are yet to come from a certificate that would fail them.
func (s *step) noEntries(scope scope) {
	leaf, usable := s.seen.leaf(), false
	services := make([]string, len(scope.targets))
	for i, target := range scope.targets {
		services[i] = target.name.String()
		usable = usable || leaf.VerifyHostname(webhooks.ServerName(target.name)) == nil
	}
	s.eachEntry(func(entry *webhooks.Entry) {
		if parsed, err := url.Parse(entry.URL); err == nil && entry.URL != "" {
			usable = usable || leaf.VerifyHostname(parsed.Hostname()) == nil
		}
	})
	switch {
	case usable:
		s.add(diagnosis.StageTrust, Brief, &diagnosis.Finding{
			Reason:   diagnosis.NoEntries,
			Cause:    "no webhook entry or CRD conversion refers to this pod's Services",
			Evidence: "its Services are " + plaintext.List(services),
			Fix:      "install the webhook configurations, or correct clientConfig.service in them; for entries with a URL, set WEBHOOKREADY_PROOF=local",
		})
	case len(s.policy.Services) == 0 && !answered(s.seen.Endpoints):
		s.add(diagnosis.StageTrust, Unproved, pending("the first read of endpointslices"))
	default:
		s.add(diagnosis.StageTrust, Unproved, &diagnosis.Finding{
			Reason:   diagnosis.WrongName,
			Cause:    "the certificate names no Service of this pod",
			Evidence: fmt.Sprintf("it is valid for %s; the pod's Services are %s", plaintext.List(leaf.DNSNames), plaintext.List(services)),
			Fix:      fmt.Sprintf("issue it for <service>.%s.svc", s.policy.Pod.Namespace),
		})
	}
}
