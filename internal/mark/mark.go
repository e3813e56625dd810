// Package mark is the library's own webhook path and what it answers.
//
// Pods of different releases answer each other's probes, so the path, the
// label and the format of the mark never change; fields may only be added.
package mark

import (
	"crypto/rand"
	"fmt"
	"strings"
)

const (
	// Path is where the handler is served.
	Path = "/webhookready"
	// Label is what a canary's dry run adds to the Service. Its value is the nonce.
	Label = "webhookready.github.io/canary"

	prefix = "webhookready.github.io/mark"
)

// Mark proves that a call was answered, and by whom. It travels as a warning,
// the one part of a reply that the API server hands on to its client.
type Mark struct {
	// Nonce ties the mark to one call.
	Nonce string
	// ServerName is the name that was called. It tells our answer from that of
	// another operator, whose canary matches the same dry run.
	ServerName string
	// Pod answered. It is empty outside a cluster.
	Pod string
}

// NewNonce returns a value that is valid as a label's.
func NewNonce() string { return rand.Text() }

// String leads with what callers match on: the API server may cut a long warning.
func (m Mark) String() string {
	return fmt.Sprintf("%s nonce=%s service=%s pod=%s", prefix, m.Nonce, m.ServerName, m.Pod)
}

// Find returns the mark that answers the given call.
func Find(warnings []string, nonce, serverName string) (Mark, bool) {
	for _, warning := range warnings {
		fields, isMark := strings.CutPrefix(warning, prefix+" ")
		if !isMark {
			continue
		}
		var mark Mark
		for field := range strings.FieldsSeq(fields) {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "nonce":
				mark.Nonce = value
			case "service":
				mark.ServerName = value
			case "pod":
				mark.Pod = value
			}
		}
		if mark.Nonce == nonce && mark.ServerName == serverName {
			return mark, true
		}
	}
	return Mark{}, false
}
