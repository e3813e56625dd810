package diagnosis_test

import (
	"io"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
)

var _ = Describe("A finding", func() {
	It("keeps text from the cluster on one line, and inert", func() {
		finding := &diagnosis.Finding{Reason: diagnosis.CallFailed, Cause: "a\r\nb", Evidence: "\x1b[2J\u202e"}
		Expect(finding).To(MatchError(`CallFailed: a\r\nb. Evidence: \x1b[2J\u202e`))
	})

	It("keeps its fix however long the evidence is", func() {
		message := (&diagnosis.Finding{Reason: diagnosis.CallFailed, Evidence: strings.Repeat("é", 1<<20), Fix: "retry"}).Error()
		Expect(message).To(HaveSuffix("é.... Fix: retry"))
		Expect(len(message)).To(BeNumerically("<", 4096))
	})

	It("unwraps, and other errors have no reason", func() {
		Expect(&diagnosis.Finding{Err: io.EOF}).To(MatchError(io.EOF))
		Expect(diagnosis.ReasonOf(io.EOF)).To(BeEmpty())
		Expect(diagnosis.ReasonOf(nil)).To(BeEmpty())
	})
})

func FuzzFindingError(f *testing.F) {
	f.Add("\x00\xff\u2028\x9b")
	f.Fuzz(func(t *testing.T, text string) {
		message := (&diagnosis.Finding{Reason: diagnosis.CallFailed, Evidence: text}).Error()
		if !utf8.ValidString(message) || strings.ContainsFunc(message, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q is not printable", message)
		}
	})
}
