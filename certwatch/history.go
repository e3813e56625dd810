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

// withNewest puts p first.
func (h history) withNewest(p, served *pair) history {
	if known := h.index(p); known >= 0 {
		return slices.Concat(history{p}, h[:known], h[known+1:])
	}
	return slices.Concat(history{p}, h.withRoom(served))
}

// withSpare puts p last, if there is such a pair and it is new.
func (h history) withSpare(p, served *pair) history {
	if p == nil || h.index(p) >= 0 {
		return h
	}
	return slices.Concat(h.withRoom(served), history{p})
}

// withRoom forgets the oldest pair of a full history, but never the served one.
func (h history) withRoom(served *pair) history {
	if len(h) < historySize {
		return h
	}
	drop := len(h) - 1
	if served.is(h[drop].tls) {
		drop--
	}
	return slices.Concat(h[:drop], h[drop+1:])
}
