package readiness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/webhookready/webhookready/certwatch"
	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/proof"
	"github.com/webhookready/webhookready/internal/webhooks"
)

const (
	// conversionPath is where controller-runtime's builder serves conversion.
	conversionPath = "/convert"
	// releaseLimit is how long a stop may wait for the Service to be released.
	releaseLimit = 2 * time.Second
)

// prover connects the machine, which decides, to the world.
type prover struct {
	server   *Server
	identity identity
	machine  *proof.Machine
	watcher  *certwatch.Watcher
	// client is nil where the proof makes no API call, or noAccess says why it cannot.
	client   *kube.Client
	noAccess *diagnosis.Finding

	notListening atomic.Pointer[diagnosis.Finding]
	// ownCertificate means that the user's TLSOpts may choose the certificate;
	// unwatched, that they may choose in a way that the watcher cannot see.
	ownCertificate, unwatched atomic.Bool
	// watch is closed once it is known whether there are files to look for.
	watch     chan struct{}
	watchOnce sync.Once

	// The rest belongs to run.
	observer *observer
	trust    []certwatch.Trust
	// heard means that the listener has answered a handshake, well or badly.
	heard bool
	// presented is the chain that it last showed, unless that was the watcher's.
	presented []*x509.Certificate
}

func newProver(s *Server) *prover {
	options := s.options
	restConfig, configErr := options.Config, error(nil)
	if restConfig == nil {
		restConfig, configErr = config.GetConfig()
	}
	p := &prover{server: s, identity: findIdentity(restConfig, options.Pod), watch: make(chan struct{})}
	inCluster := p.identity.pod.Name != "" && !s.switchedOff

	level := levels[options.Proof]
	if s.switchedOff {
		level = proof.Local
	} else if options.Proof == "" && inCluster {
		level = proof.Route
	}
	if level > proof.Local {
		p.client, p.noAccess = connect(restConfig, configErr, inCluster)
	}
	p.machine = proof.New(proof.Policy{
		Level: level, Strict: options.Strict, Pod: p.identity.pod, PodUID: p.identity.uid,
		Host: s.webhook.Host, Port: int32(s.webhook.Port),
		Forwarded: options.Dial != nil, Services: options.Services,
		Delay: options.Limits.Delay, InstallDelay: options.Limits.InstallDelay, InstallWindow: options.Limits.InstallWindow,
		Open: options.Limits.Open, PeerWait: options.Limits.PeerWait,
	})
	p.watcher = certwatch.New(certwatch.Options{
		CertDir: s.webhook.CertDir, CertName: s.webhook.CertName, KeyName: s.webhook.KeyName,
		CertSecret: options.CertSecret, Namespace: p.identity.pod.Namespace, Config: restConfig,
		OnChange: s.wake, Logger: options.Logger,
	})

	s.front.mark, s.front.namespace = mark.Handler(p.identity.pod.Name), p.identity.pod.Namespace
	s.configureTLS = func(config *tls.Config) {
		delegated, perClient, static := config.GetCertificate != nil, config.GetConfigForClient != nil, len(config.Certificates) > 0
		p.ownCertificate.Store(delegated || perClient || static)
		// The API server sends a name, so it gets a static certificate only where GetCertificate gives none.
		p.unwatched.Store(!s.switchedOff && (perClient || (delegated && static)))
		p.watcher.ConfigureTLS(config)
		p.beginWatching()
	}
	s.mu.Lock()
	s.inCluster = inCluster
	s.mu.Unlock()
	return p
}

func connect(restConfig *rest.Config, err error, inCluster bool) (*kube.Client, *diagnosis.Finding) {
	var client *kube.Client
	if err == nil && !inCluster {
		return nil, &diagnosis.Finding{
			Reason:   diagnosis.PodUnknown,
			Cause:    "the proof needs to know which pod this is",
			Evidence: "the credentials are not a ServiceAccount token that is bound to a pod",
			Fix:      "set readiness.Options.Pod; outside a cluster, set WEBHOOKREADY_PROOF=local",
		}
	}
	if err == nil {
		client, err = kube.NewClient(restConfig)
	}
	if err != nil {
		return nil, &diagnosis.Finding{
			Reason:   diagnosis.APIUnavailable,
			Cause:    "there is no usable configuration for the API server",
			Evidence: err.Error(),
			Fix:      "set readiness.Options.Config, or WEBHOOKREADY_PROOF=local",
			Err:      err,
		}
	}
	return client, nil
}

func (p *prover) beginWatching() { p.watchOnce.Do(func() { close(p.watch) }) }

func (p *prover) watchCertificate(ctx context.Context) {
	select {
	case <-p.watch:
	case <-ctx.Done():
		return
	}
	if err := p.watcher.Start(ctx); err != nil {
		p.server.options.Logger.Error(err, "The certificate is no longer watched")
	}
}

// run steps the machine on every change, until stop has ended and no Service is left open.
func (p *prover) run(stop context.Context) {
	s := p.server
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	var running sync.WaitGroup
	report := newReporter(s.options.Logger, s.webhook.Port)
	defer func() {
		cancel()
		running.Wait()
		report.close()
		if p.client != nil {
			p.client.Close()
		}
	}()
	if p.client != nil {
		p.observer = observe(ctx, &running, p.client, p.identity.pod, s.options, s.wake)
		report.events = newEventSink(p.client, p.identity, p.observer.ownPod, s.options.Logger)
		spawn(&running, func() { report.events.run(ctx) })
	}

	results, stopping := make(chan outcome), stop.Done()
	var giveUp <-chan time.Time
	wake := time.NewTimer(0)
	defer wake.Stop()
	for {
		plan := p.step(stopping == nil)
		if stopping == nil && !plan.Releasing {
			return
		}
		for _, attempt := range plan.Attempts {
			spawn(&running, func() {
				select {
				case results <- outcome{attempt, p.attempt(ctx, attempt)}:
				case <-ctx.Done():
				}
			})
		}
		p.apply(plan)
		if p.setTrust(plan) {
			s.wake() // The watcher may serve another pair now, so this verdict is not worth telling.
		} else {
			report.update(s.Status(), plan, time.Now())
		}

		wake.Reset(time.Until(plan.Wake))
		select {
		case done := <-results:
			p.record(done)
		case <-s.changed:
		case <-wake.C:
		case <-stopping:
			stopping, giveUp = nil, time.After(releaseLimit)
		case <-giveUp:
			return
		}
	}
}

func (p *prover) step(stopping bool) proof.Plan {
	s := p.server
	seen := proof.Observation{Certificate: p.watcher.State(), NotListening: p.notListening.Load(), NoAccess: p.noAccess, Serves: p.serves}
	now := time.Now()
	if seen.Unwatched = p.unwatched.Load(); seen.Unwatched {
		seen.Certificate = p.presentedState(seen.Certificate, now)
	}
	seen.Verify = func(trust certwatch.Trust) *diagnosis.Finding {
		caller := certchain.Caller{Name: trust.Name, ServerName: trust.ServerName, Bundle: certchain.ParseBundle(trust.CABundle)}
		_, fault := certchain.Verify(seen.Certificate.Chain, caller, now)
		return fault
	}
	if p.observer != nil {
		if p.pattern(conversionPath) == conversionPath {
			p.observer.readCRDs()
		}
		p.observer.fill(&seen)
	}

	// Under the lock, so that no verdict is made in ignorance of a probe that has passed.
	s.mu.Lock()
	defer s.mu.Unlock()
	seen.Passed, seen.Stopping, seen.Paths = s.passed, s.stopping || stopping, s.paths
	plan := p.machine.Step(seen, now)
	s.setPlan(plan)
	return plan
}

// presentedState judges what the listener shows, since what the watcher has may
// be a placeholder that is never served.
func (p *prover) presentedState(watched certwatch.State, now time.Time) certwatch.State {
	switch {
	case !p.heard:
		return certwatch.State{Fault: &diagnosis.Finding{Reason: diagnosis.Pending, Cause: "waiting for the listener to present a certificate"}}
	case len(p.presented) > 0:
		return certwatch.State{Chain: p.presented, Fault: certchain.Dates(p.presented[0], now)}
	}
	return watched
}

func (p *prover) pattern(path string) string {
	_, pattern := p.server.WebhookMux().Handler(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: path}})
	return pattern
}

// serves does not count the mux's redirect to a subtree, which turns a POST into a GET.
func (p *prover) serves(path string) bool {
	pattern := p.pattern(path)
	return pattern != "" && pattern != path+"/"
}

func (p *prover) record(done outcome) {
	p.machine.Record(done.attempt, done.result, time.Now())
	if done.attempt.Kind == proof.Write {
		p.observer.refreshServices()
	}
	if done.attempt.Kind == proof.Listen {
		p.hear(done.result)
	}
}

func (p *prover) hear(result proof.Result) {
	// The first try may come a moment before the server listens.
	p.heard = p.heard || result.Fault == nil || result.Fault.Reason != diagnosis.ConnectionRefused
	if len(result.Chain) == 0 {
		return
	}
	if p.presented = result.Chain; slices.EqualFunc(p.watcher.State().Chain, result.Chain, (*x509.Certificate).Equal) {
		p.presented = nil
	}
}

func (p *prover) apply(plan proof.Plan) {
	p.server.front.hold(plan.Hold, plan.Entries)
	if plan.Quiet && p.client != nil {
		p.client.Idle()
	}
}

func (p *prover) setTrust(plan proof.Plan) (changed bool) {
	var trust []certwatch.Trust
	for _, entry := range plan.Entries {
		trust = append(trust, certwatch.Trust{
			Name: entry.String(), ServerName: webhooks.ServerName(entry.Service), CABundle: entry.CABundle, Abstains: !plan.Watched,
		})
	}
	if reflect.DeepEqual(trust, p.trust) {
		return false
	}
	p.trust = trust
	p.watcher.SetTrust(trust)
	return true
}
