package readiness

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Every metric has the label port, since one process may run several servers.
var (
	readyGauge = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "webhookready_ready",
		Help: "1 if the readiness check passes, else 0.",
	}, []string{"port"})
	stageGauge = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "webhookready_stage",
		Help: "1 for the current outcome of each stage of the proof, and 0 for the other outcomes.",
	}, []string{"port", "stage", "outcome"})
	findingGauge = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "webhookready_finding",
		Help: "1 for each reason code that a stage reports now.",
	}, []string{"port", "stage", "reason"})
	heldCalls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "webhookready_held_calls_total",
		Help: "Admission calls that waited for the pod to be Ready, by whether they were then answered or refused.",
	}, []string{"port", "result"})
)

func init() {
	metrics.Registry.MustRegister(readyGauge, stageGauge, findingGauge, heldCalls)
}

// gauges exports the status of one server.
type gauges struct {
	port string
	// findings are the stage and reason labels that are set.
	findings map[[2]string]bool
}

func (g *gauges) update(status Status) {
	readyGauge.WithLabelValues(g.port).Set(oneIf(status.Ready))
	for _, result := range status.Stages {
		for _, outcome := range severity {
			stageGauge.WithLabelValues(g.port, string(result.Stage), string(outcome)).Set(oneIf(outcome == result.Outcome))
		}
	}
	current := map[[2]string]bool{}
	for _, result := range withOther(status) {
		for _, finding := range result.Findings {
			current[[2]string{string(result.Stage), string(finding.Reason)}] = true
			findingGauge.WithLabelValues(g.port, string(result.Stage), string(finding.Reason)).Set(1)
		}
	}
	for labels := range g.findings {
		if !current[labels] {
			findingGauge.DeleteLabelValues(g.port, labels[0], labels[1])
		}
	}
	g.findings = current
}

func (g *gauges) remove() {
	for _, gauge := range []*prometheus.GaugeVec{readyGauge, stageGauge, findingGauge} {
		gauge.DeletePartialMatch(prometheus.Labels{"port": g.port})
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
