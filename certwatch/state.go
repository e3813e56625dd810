package certwatch

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

// State is a Watcher's judgement at one moment. Its contents are shared: do not change them.
type State struct {
	// Chain is what the server presents, leaf first, even when it has expired.
	Chain []*x509.Certificate
	// Fault is nil if a pair is loaded and its leaf is within its dates.
	Fault *diagnosis.Finding
	// Warnings do not stop the pair from being served: an expiry that is near, a
	// reload that failed, a Secret that cannot be read.
	Warnings []*diagnosis.Finding
	// Distrust has a finding for each entry given to SetTrust that rejects Chain.
	Distrust []*diagnosis.Finding
}

func (s State) findings() []*diagnosis.Finding {
	return slices.Concat(present(s.Fault), s.Warnings, s.Distrust)
}

func present(findings ...*diagnosis.Finding) []*diagnosis.Finding {
	return slices.DeleteFunc(findings, func(finding *diagnosis.Finding) bool { return finding == nil })
}

// judgement is a State, and the span of time over which it holds.
type judgement struct {
	State
	served *pair
	// waiting is a newer pair than the served one.
	waiting *pair
	ca      *x509.Certificate
	// rejected is set if entries vote and none trusts the served pair.
	rejected    bool
	from, until time.Time
}

func (j *judgement) holdsAt(now time.Time) bool { return !now.Before(j.from) && now.Before(j.until) }

func (j *judgement) pending() bool { return j.Fault != nil && j.Fault.Reason == diagnosis.Pending }

// judge is pure.
func judge(seen observations, expiryWarning time.Duration, now time.Time) *judgement {
	pairs, problems := seen.available()
	j := &judgement{from: now, until: now.Add(time.Hour)}
	if len(pairs) == 0 {
		j.Fault, j.Warnings = problems[0], problems[1:]
		return j
	}

	chosen := choose(pairs, seen.entries, now)
	leaf := chosen.pair.leaf()
	j.served, j.Chain, j.ca = chosen.pair, chosen.pair.chain, weakestCA(chosen)
	j.Fault = certchain.Dates(leaf, now)
	j.Warnings = slices.Concat(problems, present(chosen.pair.flaw))
	if pairs[0] != chosen.pair {
		j.waiting = pairs[0]
		j.Warnings = append(j.Warnings, present(certchain.Dates(j.waiting.leaf(), now), j.waiting.flaw)...)
	}
	if j.Fault == nil && expiring(leaf, expiryWarning, now) {
		j.Warnings = append(j.Warnings, leafExpiring(leaf, j.waiting != nil))
	}
	if j.ca != nil && !j.ca.Equal(leaf) {
		// Only a warning: a bundle may hold another way to trust the leaf.
		j.Warnings = append(j.Warnings, present(certchain.Dates(j.ca, now))...)
		if expiring(j.ca, expiryWarning, now) {
			j.Warnings = append(j.Warnings, caExpiring(j.ca))
		}
	}
	for _, verdict := range chosen.verdicts {
		j.Distrust = append(j.Distrust, present(verdict.fault)...)
	}
	j.rejected = slices.ContainsFunc(seen.entries, entry.votes) && chosen.votes(seen.entries) == 0
	j.endAtNextDate(pairs, seen.entries, expiryWarning)
	return j
}

// endAtNextDate shortens the span to the next moment at which time alone can change it.
func (j *judgement) endAtNextDate(pairs history, entries []entry, expiryWarning time.Duration) {
	endAt := func(moment time.Time) {
		if moment.After(j.from) && moment.Before(j.until) {
			j.until = moment
		}
	}
	endAtDates := func(certificates []*x509.Certificate) {
		for _, certificate := range certificates {
			endAt(certificate.NotBefore)
			endAt(warnFrom(certificate, expiryWarning))
			endAt(certificate.NotAfter.Add(time.Nanosecond))
		}
	}
	for _, p := range pairs {
		endAtDates(p.chain)
	}
	for _, entry := range entries {
		endAt(entry.changed.Add(leadTime))
		endAtDates(entry.Bundle.Certificates)
	}
}
