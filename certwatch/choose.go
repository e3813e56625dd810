package certwatch

import (
	"slices"
	"time"

	"github.com/webhookready/webhookready/internal/certchain"
)

// leadTime is how long one changed bundle outweighs those that have yet to follow.
const leadTime = 5 * time.Second

type candidate struct {
	pair     *pair
	verdicts []verdict
}

func (c candidate) trustedBy(entry int) bool { return c.verdicts[entry].fault == nil }

func (c candidate) votes(entries []entry) (count int) {
	for i, entry := range entries {
		if entry.votes() && c.trustedBy(i) {
			count++
		}
	}
	return count
}

// choose picks from a history that is not empty. Of the pairs within their
// dates, it is the newest that the most entries trust.
//
// The exception is a rotation in progress. The API server makes a new client for
// an entry whose bundle changed, which must shake hands at once, while the
// entries that have yet to change go on using their open connections. So the
// first bundle to move to a newer pair takes the server along. Moving early also
// covers an API server that sees the change after we do.
func choose(pairs history, entries []entry, now time.Time) candidate {
	var candidates []candidate
	for _, p := range pairs {
		if certchain.Dates(p.leaf(), now) == nil {
			candidates = append(candidates, candidate{p, verdicts(p, entries, now)})
		}
	}
	if len(candidates) == 0 {
		return candidate{pairs[0], verdicts(pairs[0], entries, now)}
	}
	best := 0
	for i, c := range candidates {
		if c.votes(entries) > candidates[best].votes(entries) {
			best = i
		}
	}
	leader := slices.IndexFunc(candidates[:best], func(newer candidate) bool {
		for i, entry := range entries {
			if entry.leads(now) && newer.trustedBy(i) && !candidates[best].trustedBy(i) {
				return true
			}
		}
		return false
	})
	if leader >= 0 {
		return candidates[leader]
	}
	return candidates[best]
}

func (e entry) leads(now time.Time) bool {
	return e.votes() && !now.Before(e.changed) && now.Before(e.changed.Add(leadTime))
}
