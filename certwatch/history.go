package certwatch

import "slices"

// historySize bounds the keys kept in memory, and the work of a choice.
const historySize = 4

// history holds the recent pairs, the latest to arrive first. Arrival counts,
// not dates, so that going back to an earlier certificate works.
type history []*pair

func (h history) index(p *pair) int {
	return slices.IndexFunc(h, func(known *pair) bool { return known.is(p.tls) })
}

// withNewest puts p first. The served pair is never the one to make room.
func (h history) withNewest(p, served *pair) history {
	next := history{p}
	for _, known := range h {
		if !known.is(p.tls) {
			next = append(next, known)
		}
	}
	if len(next) <= historySize {
		return next
	}
	drop := len(next) - 1
	if served.is(next[drop].tls) {
		drop--
	}
	return slices.Delete(next, drop, drop+1)
}

// withSpare puts p last, if it is new and there is room.
func (h history) withSpare(p *pair) history {
	if len(h) >= historySize || h.index(p) >= 0 {
		return h
	}
	return append(slices.Clip(h), p)
}
