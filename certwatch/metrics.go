package certwatch

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	stock "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	expiryDescription = prometheus.NewDesc("webhookready_certificate_expiry_seconds",
		"Seconds until the served certificate (leaf) or the CA that it relies on (ca) expires; negative once it has.",
		[]string{"source", "certificate"}, nil)
	expiries = &expiryCollector{watchers: map[*Watcher]struct{}{}}
)

func init() { metrics.Registry.MustRegister(expiries) }

// countRead keeps alerts on the stock watcher's counters working.
func countRead(result reading) {
	stock.ReadCertificateTotal.Inc()
	if result.fault != nil {
		stock.ReadCertificateErrors.Inc()
	}
}

// expiryCollector reads the running Watchers at each scrape, so no value goes stale.
type expiryCollector struct {
	mu       sync.Mutex
	watchers map[*Watcher]struct{}
}

func (c *expiryCollector) add(w *Watcher) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers[w] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, w)
	}
}

func (c *expiryCollector) Describe(out chan<- *prometheus.Desc) { out <- expiryDescription }

func (c *expiryCollector) Collect(out chan<- prometheus.Metric) {
	c.mu.Lock()
	watchers := slices.Collect(maps.Keys(c.watchers))
	c.mu.Unlock()

	// Watchers of one source share a series, for a duplicate would fail the whole scrape.
	type series struct{ source, certificate string }
	soonest := map[series]float64{}
	for _, w := range watchers {
		current := w.current()
		if current.served == nil {
			continue
		}
		for role, certificate := range map[string]*x509.Certificate{"leaf": current.served.leaf(), "ca": current.ca} {
			if certificate == nil {
				continue
			}
			// Not by Sub, which stops at 292 years.
			key, left := series{w.source(), role}, float64(certificate.NotAfter.Unix()-w.now().Unix())
			if other, shared := soonest[key]; !shared || left < other {
				soonest[key] = left
			}
		}
	}
	for key, left := range soonest {
		out <- prometheus.MustNewConstMetric(expiryDescription, prometheus.GaugeValue, left, key.source, key.certificate)
	}
}

func (w *Watcher) source() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	source := w.options.certPath()
	if w.seen.delegated {
		source = "GetCertificate"
	} else if w.seen.wantSecret {
		source = "secret:" + path.Join(w.options.Namespace, w.options.CertSecret)
	}
	return strings.ToValidUTF8(source, "?")
}
