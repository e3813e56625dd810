package inspect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// reportVersion changes only if a field of the JSON goes or changes its meaning.
const reportVersion = 1

// maxTextLength bounds each quote from the cluster.
const maxTextLength = 2048

// Verdict says whether the API server can call a webhook.
type Verdict string

// The verdicts.
const (
	Callable    Verdict = "Callable"
	NotCallable Verdict = "NotCallable"
	Unknown     Verdict = "Unknown"
)

// Basis says what a Callable verdict rests on.
type Basis string

const (
	// Proved means that the API server called this very entry and got an answer.
	Proved Basis = "Proved"
	// RouteProved means that it called another entry on the same Service port.
	RouteProved Basis = "RouteProved"
	// Inferred means that it reached the pods, but not through the Service.
	Inferred Basis = "Inferred"
)

// Severity says what a finding does to the verdict.
type Severity string

const (
	// Fault makes it NotCallable.
	Fault Severity = "Fault"
	// Gap makes it Unknown, unless there is a Fault.
	Gap Severity = "Gap"
	// Warning leaves it alone.
	Warning Severity = "Warning"
)

// Result is the report of one inspection. Its text is safe to print.
type Result struct {
	Version int     `json:"version"`
	Target  string  `json:"target"`
	Verdict Verdict `json:"verdict"`
	// Findings are those that belong to no single webhook.
	Findings []Finding `json:"findings"`
	Webhooks []Webhook `json:"webhooks"`
}

// Webhook is the result for one admission entry or CRD conversion.
type Webhook struct {
	Kind  webhooks.Kind `json:"kind"`
	Owner string        `json:"owner"`
	Name  string        `json:"name,omitempty"`
	// URL is what the API server calls, also for a Service.
	URL      string    `json:"url"`
	FailOpen bool      `json:"failOpen"`
	Verdict  Verdict   `json:"verdict"`
	Basis    Basis     `json:"basis,omitempty"`
	Proved   []string  `json:"proved"`
	Inferred []string  `json:"inferred"`
	Findings []Finding `json:"findings"`
}

// Finding places a diagnosis in the proof.
type Finding struct {
	Severity Severity        `json:"severity"`
	Stage    diagnosis.Stage `json:"stage,omitempty"`
	diagnosis.Finding
}

func newFinding(severity Severity, stage diagnosis.Stage, from *diagnosis.Finding) Finding {
	return Finding{Severity: severity, Stage: stage, Finding: diagnosis.Finding{
		Reason: diagnosis.Reason(inert(string(from.Reason))), Cause: inert(from.Cause),
		Evidence: inert(from.Evidence), Fix: inert(from.Fix), Err: from.Err,
	}}
}

func inert(text string) string { return plaintext.Line(text, maxTextLength) }

func verdictOf(findings []Finding) Verdict {
	has := func(severity Severity) bool {
		return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == severity })
	}
	switch {
	case has(Fault):
		return NotCallable
	case has(Gap):
		return Unknown
	}
	return Callable
}

// Obstacles returns the faults and then the gaps, each once.
func (r *Result) Obstacles() []Finding {
	all := slices.Clone(r.Findings)
	for _, webhook := range r.Webhooks {
		all = append(all, webhook.Findings...)
	}
	var obstacles []Finding
	seen := map[string]bool{}
	for _, severity := range []Severity{Fault, Gap} {
		for _, finding := range all {
			if key := finding.Cause; finding.Severity == severity && !seen[key] {
				seen[key] = true
				obstacles = append(obstacles, finding)
			}
		}
	}
	return obstacles
}

// Err returns nil for Callable, and otherwise the obstacles as *diagnosis.Finding.
func (r *Result) Err() error {
	var errs []error
	for _, obstacle := range r.Obstacles() {
		errs = append(errs, &obstacle.Finding)
	}
	return errors.Join(errs...)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
