package proof

import (
	"fmt"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/mark"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
)

func (s *step) handlers(scope scope) {
	for _, entry := range scope.entries {
		s.plan.Tried[diagnosis.StageHandlers] = true
		if entry.Kind == webhooks.Conversion && s.mutualTLS {
			s.add(diagnosis.StageHandlers, Unproved, &diagnosis.Finding{
				Reason:   diagnosis.ClientCertificateRequired,
				Cause:    fmt.Sprintf("%s cannot be called, since the API server has no client certificate for conversions", entry),
				Evidence: "the webhook server demands one",
				Fix:      "unset webhook.Options.ClientCAName, or give conversion a server and a Service of its own, and name ours in Options.Services",
			})
		}
		if entry.IsCanary() || s.seen.Serves(entry.Path) {
			continue
		}
		s.add(diagnosis.StageHandlers, Brief, &diagnosis.Finding{
			Reason:   diagnosis.PathNotRegistered,
			Cause:    fmt.Sprintf("%s calls %s, which has no handler", entry, entry.Path),
			Evidence: "the registered paths are " + plaintext.List(s.seen.Paths) + ", and the canary's is " + mark.Path,
			Fix:      "register the webhook with the manager, or correct the entry's path",
		})
		// A handler that is added straight to the mux gives no notice.
		if !s.wasReady() {
			s.before(s.now.Add(urgentRetry))
		}
	}
}
