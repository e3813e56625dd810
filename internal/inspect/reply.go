package inspect

import (
	"bytes"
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

// replyStart anchors a pattern, so that a webhook's own words cannot pass for the API
// server's. Some releases of client-go put a prefix before the reply to a port-forward.
const replyStart = `^(?:unable to upgrade connection: )?`

var (
	deniedBy         = regexp.MustCompile(replyStart + `admission webhook "([^"]+)" denied the request`)
	failedCalling    = regexp.MustCompile(replyStart + `Internal error occurred: failed calling webhook "([^"]+)"`)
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
	// Whether a mutating entry itself spoke or a validating one did, it was called.
	reached := len(speakers) > 0 && !slices.ContainsFunc(speakers, func(speaker entry) bool { return speaker.Kind != webhooks.Validating && speaker.id() != e.id() })
	if admitted(d.err) || e.Kind == webhooks.Mutating && (reached || failedValidation(d.err)) {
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
	case refusedConversion(d):
		return silent
	}
	return failed
}

// refusedConversion reports that a conversion webhook may only have refused the made-up object.
func refusedConversion(d dryRun) bool {
	return d.madeUp() && submatch(failedCalling, d.err) == "" && submatch(failedConverting, d.err) != "" &&
		submatch(calledURL, d.err) == "" && selfprobe.Classify(d.err.Error()) == diagnosis.CallFailed
}

// routeFailed reports that a dry run for the entry failed on the entry's own
// route, at whichever webhook, for a cause that is not that webhook's alone.
func (o *observation) routeFailed(e entry, d dryRun) bool {
	if !callFailed(d.err) || o.match(e, d.request) == webhooks.Never {
		return false
	}
	url := submatch(calledURL, d.err)
	sharers := slices.DeleteFunc(o.speakers(d), func(speaker entry) bool { return speaker.route() != e.route() })
	// The URL also tells of a conversion, and of an entry that could not be read.
	if len(sharers) == 0 && (e.URL != "" || !strings.HasPrefix(url+"/", strings.TrimSuffix(e.location(), e.Path)+"/")) {
		return false
	}
	switch selfprobe.Classify(d.err.Error()) {
	case diagnosis.PathNotFound, diagnosis.BadReview:
		return false
	case diagnosis.UnknownAuthority:
		return slices.ContainsFunc(sharers, func(sharer entry) bool { return bytes.Equal(sharer.CABundle, e.CABundle) })
	case diagnosis.CallFailed:
		return url != "" // Without one, a handler answered.
	}
	return true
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

// allSpeakers reports that a reply has speakers, and that each is so related to an entry of the target.
func (o *observation) allSpeakers(d dryRun, related func(speaker, e entry) bool) bool {
	speakers := o.speakers(d)
	for _, speaker := range speakers {
		if !slices.ContainsFunc(o.entries, func(e entry) bool { return related(speaker, e) }) {
			return false
		}
	}
	return len(speakers) > 0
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

// timedOut reports that the client or the API server gave up on a request.
func timedOut(err error) bool {
	return !fromWebhook(err) && (unanswered(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err))
}

// unserved reports that the API server gave no ruling on a request.
func unserved(err error) bool {
	var status apierrors.APIStatus
	return err != nil && !fromWebhook(err) &&
		(!errors.As(err, &status) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsUnauthorized(err))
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
