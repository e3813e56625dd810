package certwatch

import (
	"github.com/webhookready/webhookready/diagnosis"
)

// observations are all that a Watcher has seen. Their methods do no I/O.
type observations struct {
	pairs   history
	entries []entry

	files reading
	// ahead is a pair that the files changed to after the Secret was last read, and that it never had.
	ahead *pair

	wantSecret bool
	secret     reading
	// apiFault says why secret is out of date, and the files stand in.
	apiFault *diagnosis.Finding

	// delegated is set if the user's own GetCertificate replaces the other sources.
	delegated bool
	// own keeps its last pair beside a later fault.
	own reading
}

func (o *observations) sawFiles(files reading, served *pair) {
	first := o.files.pair == nil && o.files.fault == nil
	if o.files = files; files.pair == nil {
		return
	}
	if !first && o.pairs.index(files.pair) < 0 {
		o.ahead = files.pair
	} else if !o.ahead.is(files.pair.tls) {
		o.ahead = nil
	}
	// A pair that came from the Secret is no news: the volume is only catching up.
	catchingUp := o.secret.pair != nil && o.pairs.index(files.pair) >= 0
	switch {
	case !o.wantSecret, o.apiFault != nil && !catchingUp:
		o.pairs = o.pairs.withNewest(files.pair, served)
	case len(o.pairs) > 0:
		o.pairs = o.pairs.withSpare(files.pair, served)
	}
}

func (o *observations) sawSecret(secret reading, served *pair) {
	if o.secret, o.apiFault, o.ahead = secret, nil, nil; secret.pair != nil {
		// After a restart in mid-rotation, only the volume still has the trusted pair.
		o.pairs = o.pairs.withNewest(secret.pair, served).withSpare(o.files.pair, served)
	}
}

func (o *observations) lostSecret(fault *diagnosis.Finding, served *pair) {
	o.apiFault, o.pairs = fault, o.pairs.withSpare(o.files.pair, served)
	// A dead watch is noticed late, so the files may have had the news first.
	if o.ahead != nil {
		o.pairs = o.pairs.withNewest(o.ahead, served)
	}
}

// available returns the pairs to choose from, and what is wrong with the source
// in use. Without a pair there is at least one problem, the chief one first.
func (o *observations) available() (pairs history, problems []*diagnosis.Finding) {
	pairs = o.pairs
	switch {
	case o.delegated:
		if pairs, problems = nil, present(o.own.fault); o.own.pair != nil {
			pairs = history{o.own.pair}
		}
	case !o.wantSecret:
		problems = present(o.files.fault)
	case o.apiFault == nil:
		problems = present(o.secret.fault)
	case len(pairs) > 0 && o.files.fault != nil && o.files.fault.Reason == diagnosis.CertificateMissing:
		// With a Secret there need not be any files.
		problems = present(o.apiFault)
	default:
		problems = present(o.apiFault, o.files.fault)
	}
	if len(pairs) == 0 && len(problems) == 0 {
		problems = present(&diagnosis.Finding{
			Reason: diagnosis.Pending,
			Cause:  "the certificate has not been read yet",
			Fix:    "if this lasts, check that the certificate watcher is started",
		})
	}
	return pairs, problems
}
