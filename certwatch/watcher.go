package certwatch

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

// firstReadWait is how long a handshake waits for a source that has yet to answer.
const firstReadWait = 2 * time.Second

// Watcher keeps a server's certificate up to date. It is safe for concurrent use.
type Watcher struct {
	options Options
	// now is the wall clock, by which certificates are dated.
	now func() time.Time

	started atomic.Bool
	// passed is set once Check has.
	passed atomic.Bool
	latest atomic.Pointer[judgement]

	rejudged, askOwn, rereadSecret signal
	// firstRead is closed once a source has answered.
	firstRead     signal
	firstReadOnce sync.Once

	mu   sync.Mutex
	seen observations
	own  getCertificate
}

// New does no I/O and cannot fail: what is wrong shows in [Watcher.State].
func New(options Options) *Watcher {
	w := &Watcher{
		options:  options.withDefaults(),
		now:      func() time.Time { return time.Now().Round(0) },
		seen:     observations{wantSecret: options.CertSecret != ""},
		rejudged: newSignal(), askOwn: newSignal(), rereadSecret: newSignal(), firstRead: newSignal(),
	}
	w.latest.Store(judge(w.seen, options.ExpiryWarning, w.now()))
	return w
}

// Start follows the certificate until ctx ends. Its only error is a second call.
//
// A manager starts what is added to it after its caches have synced. If they need
// this server's conversion webhook, run Start on a goroutine of your own instead.
func (w *Watcher) Start(ctx context.Context) error {
	if w.started.Swap(true) {
		return errors.New("the certificate watcher was started twice")
	}
	defer expiries.add(w)()

	var running sync.WaitGroup
	defer running.Wait()
	for _, follow := range []func(context.Context){w.followFiles, w.followSecret, w.followOwn} {
		running.Add(1)
		go func() {
			defer running.Done()
			follow(ctx)
		}()
	}
	// A timer alone would miss a step of the wall clock.
	for w.rejudged.wait(ctx, min(w.current().until.Sub(w.now()), slowPoll)) {
	}
	return nil
}

// NeedLeaderElection returns false: every replica serves webhooks.
func (w *Watcher) NeedLeaderElection() bool { return false }

// ConfigureTLS belongs last in a server's TLSOpts. It installs
// [Watcher.GetCertificate], unless an earlier option has set a function of its
// own. That one then decides what is served, and the Watcher only judges it.
func (w *Watcher) ConfigureTLS(config *tls.Config) {
	if config.GetCertificate == nil {
		config.GetCertificate = w.GetCertificate
		return
	}
	config.GetCertificate = w.delegate(config.GetCertificate, config.Certificates)
}

// GetCertificate is for [tls.Config]. It fails only while no pair has ever been
// loaded. A handshake that comes before the first read waits up to 2 seconds for it.
func (w *Watcher) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if w.isOwnQuestion(hello) {
		return nil, errAskedItself
	}
	current := w.current()
	// A restarted container gets calls at once, because its pod is still behind the Service.
	if current.pending() && hello != nil && hello.Context() != nil {
		w.firstRead.wait(hello.Context(), firstReadWait)
		current = w.current()
	}
	if current.served == nil {
		return nil, current.Fault
	}
	return current.served.tls, nil
}

// Check is a healthz.Checker that does no I/O. It fails while State has a Fault.
// Until it first passes, it also fails if all the entries that vote reject the
// certificate; later that would only take every replica out at once.
func (w *Watcher) Check(*http.Request) error {
	current := w.current()
	switch {
	case current.Fault != nil:
		return current.Fault
	case current.rejected && !w.passed.Load():
		return current.Distrust[0]
	}
	w.passed.Store(true)
	return nil
}

// State does no I/O. Dates are judged at the time of the call.
func (w *Watcher) State() State { return w.current().State }

// SetTrust replaces the entries that the served pair should satisfy. The choice
// is made before it returns, so call it the moment a caBundle changes.
func (w *Watcher) SetTrust(trusts []Trust) {
	w.mu.Lock()
	entries := nextEntries(w.seen.entries, trusts, w.now())
	if slices.EqualFunc(entries, w.seen.entries, entry.sameDemand) {
		w.mu.Unlock()
		return
	}
	w.seen.entries = entries
	w.rejudgeAndUnlock()
	// A new bundle hints at a new certificate, which a source that is polled has not seen.
	w.askOwn.raise()
	w.rereadSecret.raise()
}

func (w *Watcher) current() *judgement {
	if latest := w.latest.Load(); latest.holdsAt(w.now()) {
		return latest
	}
	w.mu.Lock()
	if latest := w.latest.Load(); latest.holdsAt(w.now()) {
		w.mu.Unlock()
		return latest
	}
	return w.rejudgeAndUnlock()
}

// observe records what a source saw.
func (w *Watcher) observe(record func(seen *observations, served *pair)) {
	w.mu.Lock()
	record(&w.seen, w.latest.Load().served)
	w.rejudgeAndUnlock()
}

// rejudgeAndUnlock lets go of the lock before it calls the user's code.
func (w *Watcher) rejudgeAndUnlock() *judgement {
	next := judge(w.seen, w.options.ExpiryWarning, w.now())
	previous := w.latest.Swap(next)
	w.mu.Unlock()

	if !next.pending() {
		w.firstReadOnce.Do(func() { close(w.firstRead) })
	}
	w.rejudged.raise()
	w.log(previous, next)
	if w.options.OnChange != nil {
		w.options.OnChange()
	}
	return next
}

func (w *Watcher) log(previous, next *judgement) {
	logger := w.options.Logger
	if next.served != nil && !previous.served.is(next.served.tls) {
		leaf := next.served.leaf()
		logger.Info("Serving a certificate", "certificate", certchain.Describe(leaf), "notAfter", certchain.Stamp(leaf.NotAfter))
	}
	if next.waiting != nil && !previous.waiting.is(next.waiting.tls) {
		logger.Info("Holding back a newer certificate until it is valid and trusted", "certificate", certchain.Describe(next.waiting.leaf()))
	}
	if w.options.OnChange != nil {
		return
	}
	logged := previous.findings()
	for _, finding := range next.findings() {
		if !slices.ContainsFunc(logged, func(old *diagnosis.Finding) bool { return sameFault(old, finding) }) {
			logger.Info("The certificate needs attention", "reason", finding.Reason, "finding", finding.Error())
		}
	}
}

func sameFault(a, b *diagnosis.Finding) bool {
	return a == b || (a != nil && b != nil && a.Reason == b.Reason && a.Cause == b.Cause)
}
