package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

// dryRun is a write that was sent with dryRun=All, and the API server's reply.
type dryRun struct {
	request
	body []byte
	// manifest means that the user supplied the object.
	manifest bool
	err      error
}

func (d dryRun) String() string {
	return fmt.Sprintf("a dry-run %s of %s %s", d.operation, d.resource.kind, path.Join(d.namespace, d.objectName()))
}

// outcome is what a dry run shows about one entry.
type outcome int

const (
	silent outcome = iota
	answered
	denied
	failed
)

// These are anchored, so that a webhook's own words cannot pass for the API server's.
var (
	deniedBy         = regexp.MustCompile(`^admission webhook "([^"]+)" denied the request`)
	failedCalling    = regexp.MustCompile(`^Internal error occurred: failed calling webhook "([^"]+)"`)
	failedConverting = regexp.MustCompile(`conversion webhook for ([^/ ]+)/[^,]+, Kind=(\w+)`)
	calledURL        = regexp.MustCompile(`Post "(https://[^"?]+)`)
)

func submatch(pattern *regexp.Regexp, err error) string {
	if err == nil {
		return ""
	}
	if match := pattern.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

// outcome reads a reply by the order of the API server's work: mutating
// webhooks one by one, validation, validating webhooks at once, quota, storage.
func (o *observation) outcome(e entry, d dryRun) outcome {
	match := o.match(e, d.request)
	if e.Kind == webhooks.Conversion {
		return conversionOutcome(e, d, match)
	}
	if match == webhooks.Never {
		return silent
	}
	speakers := o.speakers(d)
	if slices.ContainsFunc(speakers, func(speaker entry) bool { return speaker.id() == e.id() }) {
		if submatch(failedCalling, d.err) != "" {
			return failed
		}
		if len(speakers) == 1 {
			return denied
		}
	}
	if e.FailOpen || match != webhooks.Always {
		return silent
	}
	onlyValidators := len(speakers) > 0 && !slices.ContainsFunc(speakers, func(speaker entry) bool { return speaker.Kind != webhooks.Validating })
	if admitted(d.err) || e.Kind == webhooks.Mutating && (onlyValidators || failedValidation(d.err)) {
		return answered
	}
	return silent
}

func conversionOutcome(e entry, d dryRun, match webhooks.Match) outcome {
	switch {
	case d.resource.crd != e.Owner:
		return silent
	case d.err == nil && match == webhooks.Always:
		return answered
	case submatch(failedConverting, d.err) == "" || submatch(deniedBy, d.err) != "":
		return silent
	case !d.madeUp() || submatch(calledURL, d.err) != "" || selfprobe.Classify(d.err.Error()) != diagnosis.CallFailed:
		return failed
	}
	return silent // It may only have refused the made-up object.
}

// speakers returns the entries that a denial or failure can have come from.
// Names are unique only within a configuration.
func (o *observation) speakers(d dryRun) []entry {
	name := cmp.Or(submatch(deniedBy, d.err), submatch(failedCalling, d.err))
	if name == "" {
		return nil
	}
	var named []entry
	for _, entries := range [][]entry{o.entries, o.others} {
		for _, e := range entries {
			if e.Name == name && o.match(e, d.request) != webhooks.Never {
				named = append(named, e)
			}
		}
	}
	url := submatch(calledURL, d.err)
	elsewhere := func(e entry) bool { return strings.TrimSuffix(e.location(), "/") != strings.TrimSuffix(url, "/") }
	if atURL := slices.DeleteFunc(slices.Clone(named), elsewhere); len(atURL) > 0 {
		return atURL
	}
	return named
}

// admitted reports that every webhook let the write pass, though it may have failed later.
func admitted(err error) bool {
	if err == nil {
		return true
	}
	overQuota := apierrors.IsForbidden(err) && (strings.Contains(err.Error(), "exceeded quota: ") || strings.Contains(err.Error(), "failed quota: "))
	return !fromWebhook(err) && (apierrors.IsAlreadyExists(err) || overQuota)
}

func failedValidation(err error) bool {
	return !fromWebhook(err) && (apierrors.IsInvalid(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "violates PodSecurity"))
}

func fromWebhook(err error) bool {
	return submatch(deniedBy, err) != "" || callFailed(err)
}

func callFailed(err error) bool {
	return submatch(failedCalling, err) != "" || submatch(deniedBy, err) == "" && submatch(failedConverting, err) != ""
}

func unanswered(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func (d dryRun) query() (kube.Query, kube.Verb) {
	query := kube.Query{Resource: kube.Resource{Group: d.resource.Group, Version: d.resource.Version, Plural: d.resource.Resource}, Namespace: d.namespace}
	if d.operation == update {
		return query, kube.VerbPatch
	}
	return query, kube.VerbCreate
}

// settled reports whether the dry runs so far say how a call to the entry ends.
func (o *observation) settled(e entry) bool {
	return slices.ContainsFunc(o.dryRuns, func(d dryRun) bool { return o.outcome(e, d) != silent })
}
