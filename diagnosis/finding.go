package diagnosis

import (
	"errors"
	"strings"

	"github.com/webhookready/webhookready/internal/plaintext"
)

// maxPartLength keeps a hostile or huge quote from crowding out the fix.
const maxPartLength = 2048

// Finding is a failure with its explanation. Its fields may quote the cluster
// verbatim; [Finding.Error] makes them safe to print.
type Finding struct {
	// Reason is the stable code.
	Reason Reason `json:"reason"`
	// Cause says what is wrong. It stays the same while the fault does.
	Cause string `json:"cause"`
	// Evidence says what was seen, often in the words of another component.
	Evidence string `json:"evidence,omitempty"`
	// Fix says what to do.
	Fix string `json:"fix,omitempty"`
	// Err is the underlying error, if there is one.
	Err error `json:"-"`
}

// Error returns the finding as one line, with control characters escaped.
func (f *Finding) Error() string {
	var line strings.Builder
	line.WriteString(string(f.Reason))
	for _, part := range [...]struct{ label, text string }{
		{": ", f.Cause}, {". Evidence: ", f.Evidence}, {". Fix: ", f.Fix},
	} {
		if part.text != "" {
			line.WriteString(part.label)
			line.WriteString(plaintext.Line(part.text, maxPartLength))
		}
	}
	return line.String()
}

// Unwrap returns the underlying error.
func (f *Finding) Unwrap() error { return f.Err }

// ReasonOf returns the code of the first [Finding] in err's tree, or "".
func ReasonOf(err error) Reason {
	var finding *Finding
	if errors.As(err, &finding) && finding != nil {
		return finding.Reason
	}
	return ""
}
