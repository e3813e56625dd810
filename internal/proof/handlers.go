package proof

import (
	"fmt"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
)

func (s *step) handlers(scope scope) {
	for _, entry := range scope.entries {
		s.plan.Tried[diagnosis.StageHandlers] = true
		if entry.IsCanary() || s.seen.Serves(entry.Path) {
			continue
		}
		s.add(diagnosis.StageHandlers, Brief, &diagnosis.Finding{
			Reason:   diagnosis.PathNotRegistered,
			Cause:    fmt.Sprintf("%s calls %s, which has no handler", entry, entry.Path),
			Evidence: "the registered paths are " + plaintext.List(s.seen.Paths),
			Fix:      "register the webhook with the manager, or correct the entry's path",
		})
		// A handler that is added straight to the mux gives no notice.
		if !s.wasReady() {
			s.before(s.now.Add(urgentRetry))
		}
	}
}
