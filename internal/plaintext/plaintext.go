// Package plaintext makes text from the cluster safe for logs, Events and
// terminals.
package plaintext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

const ellipsis = "..."

// Line escapes everything that is not printable, line breaks and terminal
// escapes included, and cuts the result to at most limit bytes.
func Line(text string, limit int) string {
	var line strings.Builder
	cut := 0
	for _, r := range text {
		if line.Len()+len(ellipsis) <= limit {
			cut = line.Len()
		}
		if unicode.IsPrint(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
		if line.Len() > limit {
			return line.String()[:cut] + ellipsis
		}
	}
	return line.String()
}

// List joins the first few items and counts the rest.
func List(items []string) string {
	const shown = 6
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return strings.Join(items, ", ")
}
