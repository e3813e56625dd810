package certwatch

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

// Trust is what one webhook entry or CRD conversion demands of the certificate.
type Trust struct {
	// Name identifies the entry in findings, and from one SetTrust to the next.
	Name string
	// ServerName is the name that the API server asks for: <name>.<namespace>.svc
	// for a Service. If it is empty, names are not checked.
	ServerName string
	// CABundle is the entry's PEM. Empty means the system's roots, for which this
	// process's stand in. White space alone is rejected, as it is for an admission
	// entry; for a CRD the API server reads it as empty, so pass nil.
	CABundle []byte
	// Abstains is for a CABundle that may be stale, or that is known while others
	// are not. The entry has no say in which pair is served, nor in Check. It
	// still shows in Distrust, and tells when the CA expires.
	Abstains bool
}

func (t Trust) caller(bundle certchain.Bundle) certchain.Caller {
	return certchain.Caller{Name: cmp.Or(t.Name, "the entry"), ServerName: t.ServerName, Bundle: bundle}
}

type digest = [sha256.Size]byte

// entry is a Trust, parsed and dated.
type entry struct {
	certchain.Caller
	bundleDigest digest
	abstains     bool
	// changed is when its bundle was seen to change; zero if it never was.
	changed time.Time
}

func (e entry) sameDemand(other entry) bool {
	return e.Name == other.Name && e.ServerName == other.ServerName && e.bundleDigest == other.bundleDigest && e.abstains == other.abstains
}

func (e entry) votes() bool { return !e.abstains }

// nextEntries parses each distinct bundle once, and dates those that differ from before.
func nextEntries(before []entry, trusts []Trust, now time.Time) []entry {
	type identity struct{ name, serverName string }
	type version struct {
		identity
		bundle digest
	}
	bundles, known, changed := map[digest]certchain.Bundle{}, map[identity]bool{}, map[version]time.Time{}
	for _, old := range before {
		id := identity{old.Name, old.ServerName}
		bundles[old.bundleDigest], known[id], changed[version{id, old.bundleDigest}] = old.Bundle, true, old.changed
	}
	entries := make([]entry, len(trusts))
	for i, trust := range trusts {
		sum := sha256.Sum256(trust.CABundle)
		if _, parsed := bundles[sum]; !parsed {
			bundles[sum] = certchain.ParseBundle(trust.CABundle)
		}
		caller := trust.caller(bundles[sum])
		id := identity{caller.Name, caller.ServerName}
		since, same := changed[version{id, sum}]
		if known[id] && !same {
			since = now
		}
		entries[i] = entry{Caller: caller, bundleDigest: sum, abstains: trust.Abstains, changed: since}
	}
	return entries
}

// verdict is what an entry makes of a pair.
type verdict struct {
	paths [][]*x509.Certificate
	fault *diagnosis.Finding
}

// verdicts has one verdict for each entry.
func verdicts(p *pair, entries []entry, now time.Time) []verdict {
	type demand struct {
		serverName string
		bundle     digest
	}
	// Entries mostly agree. A failure is not shared, for it names its entry.
	passed := map[demand]verdict{}
	all := make([]verdict, len(entries))
	for i, entry := range entries {
		key := demand{entry.ServerName, entry.bundleDigest}
		result, shared := passed[key]
		if result.fault = p.flaw; !shared && p.flaw == nil {
			if result.paths, result.fault = certchain.Verify(p.chain, entry.Caller, now); result.fault == nil {
				passed[key] = result
			}
		}
		all[i] = result
	}
	return all
}
