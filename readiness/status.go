package readiness

import (
	"slices"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
)

// Outcome is what a stage's latest result means for readiness.
type Outcome string

const (
	// OutcomeSkipped means that the stage is not demanded, or has nothing to prove.
	OutcomeSkipped Outcome = "Skipped"
	// OutcomePassed means that the stage is proved.
	OutcomePassed Outcome = "Passed"
	// OutcomeWarning means that the stage has findings, which do not keep the pod unready.
	OutcomeWarning Outcome = "Warning"
	// OutcomeDelayed means that the stage keeps the pod unready for a bounded
	// time. So does one that has no result yet, with the reason diagnosis.Pending.
	OutcomeDelayed Outcome = "Delayed"
	// OutcomeBlocked means that the stage keeps the pod unready until it is fixed.
	OutcomeBlocked Outcome = "Blocked"
)

// StageResult is the latest result of one stage.
type StageResult struct {
	Stage    diagnosis.Stage      `json:"stage"`
	Outcome  Outcome              `json:"outcome"`
	Findings []*diagnosis.Finding `json:"findings,omitempty"`
}

// Status is a snapshot of the proof.
type Status struct {
	// Ready means that Check passes, taking Options.Checks as they last answered.
	Ready bool `json:"ready"`
	// Stages has every stage, in the order of the proof.
	Stages []StageResult `json:"stages"`
	// Other has the findings of no stage: bad options, and a failing Options.Checks.
	Other []*diagnosis.Finding `json:"other,omitempty"`
}

// Findings returns the findings of every stage in order, then the others.
func (s Status) Findings() []*diagnosis.Finding {
	var findings []*diagnosis.Finding
	for _, stage := range s.Stages {
		findings = append(findings, stage.Findings...)
	}
	return append(findings, s.Other...)
}

// Status returns the latest result of each stage. It does no I/O, and the
// caller may keep and change what it returns.
func (s *Server) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := Status{Ready: s.plan.Ready && s.checkFault == nil, Stages: stageResults(s.plan, s.options.Strict)}
	for _, finding := range slices.Concat(s.complaints, []*diagnosis.Finding{s.checkFault}) {
		if finding != nil {
			status.Other = append(status.Other, clone(finding))
		}
	}
	return status
}

func clone(finding *diagnosis.Finding) *diagnosis.Finding {
	own := *finding
	return &own
}

var severity = []Outcome{OutcomeSkipped, OutcomePassed, OutcomeWarning, OutcomeDelayed, OutcomeBlocked}

func stageResults(plan proof.Plan, strict bool) []StageResult {
	var results []StageResult
	for _, stage := range diagnosis.Stages() {
		result := StageResult{Stage: stage, Outcome: OutcomeSkipped}
		if plan.Tried[stage] {
			result.Outcome = OutcomePassed
		}
		for _, fault := range plan.Faults {
			if fault.Stage != stage {
				continue
			}
			result.Findings = append(result.Findings, clone(fault.Finding))
			if outcome := outcomeOf(fault, strict); slices.Index(severity, outcome) > slices.Index(severity, result.Outcome) {
				result.Outcome = outcome
			}
		}
		results = append(results, result)
	}
	return results
}

func outcomeOf(fault proof.Fault, strict bool) Outcome {
	switch {
	case !fault.Gating:
		return OutcomeWarning
	case fault.Pending():
		return OutcomeDelayed
	case fault.Effect >= proof.Block, strict && fault.Effect == proof.Unproved:
		return OutcomeBlocked
	}
	return OutcomeDelayed
}
