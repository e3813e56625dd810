package readiness

import (
	"fmt"
	"net/http"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/proof"
)

// Check is the healthz.Checker for mgr.AddReadyzCheck. Its error is a
// *diagnosis.Finding. Do not use it for liveness: restarts cure none of its faults.
//
// It does no I/O. While a first proof is in flight it waits for the result, for
// Limits.CheckHold at most, since a missed probe costs a whole period. It
// ignores the request's context, which newer managers cancel at SIGTERM.
func (s *Server) Check(request *http.Request) error {
	checkFault := s.runOwnChecks(request)
	if checkFault == nil && s.passing.Load() {
		return nil
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if checkFault == nil {
		s.awaitProof()
	}
	passes := s.plan.Ready && checkFault == nil
	if (checkFault == nil) != (s.checkFault == nil) || (passes && !s.passed) {
		s.wake()
	}
	s.checkFault, s.passed = checkFault, s.passed || passes
	s.passing.Store(passes)
	switch {
	case !s.plan.Ready:
		return clone(chiefFault(s.plan).Finding)
	case checkFault != nil:
		return clone(checkFault)
	}
	return nil
}

func (s *Server) runOwnChecks(request *http.Request) *diagnosis.Finding {
	for i, check := range s.options.Checks {
		if err := check(request); err != nil {
			return &diagnosis.Finding{
				Reason:   diagnosis.CheckFailed,
				Cause:    fmt.Sprintf("the operator's own check Options.Checks[%d] fails", i),
				Evidence: err.Error(),
				Fix:      "see what that check waits for",
				Err:      err,
			}
		}
	}
	return nil
}

// awaitProof needs s.mu, and gives it up while it waits.
func (s *Server) awaitProof() {
	limit := time.NewTimer(s.options.Limits.CheckHold)
	defer limit.Stop()
	for waiting := true; waiting && !s.passed && !s.stopping && inFlight(s.plan); {
		replanned := s.replanned
		s.mu.Unlock()
		select {
		case <-replanned:
		case <-limit.C:
			waiting = false
		}
		s.mu.Lock()
	}
}

// inFlight reports whether the pod waits only for things that can pass any moment.
func inFlight(plan proof.Plan) bool {
	for _, fault := range plan.Faults {
		if fault.Gating && !fault.Pending() && fault.Stage != diagnosis.StageService && fault.Stage != diagnosis.StageAPIServer {
			return false
		}
	}
	return !plan.Ready
}

// chiefFault picks what best explains a plan that is not Ready: a cause before
// a wait, and the gravest first.
func chiefFault(plan proof.Plan) proof.Fault {
	var chief proof.Fault
	for _, fault := range plan.Faults {
		if fault.Gating && (chief.Finding == nil || (!fault.Pending() && (chief.Pending() || fault.Effect > chief.Effect))) {
			chief = fault
		}
	}
	return chief
}
