package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

const textWidth = 88

// timeline prints each thing once, with the time at which it was first seen.
type timeline struct {
	out io.Writer

	mu    sync.Mutex
	began time.Time
	seen  map[string]time.Duration
}

func (t *timeline) begin(text string) {
	t.began, t.seen = time.Now(), map[string]time.Duration{}
	t.note(text)
}

func (t *timeline) note(text string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, seen := t.seen[text]; !seen {
		t.seen[text] = time.Since(t.began)
		stamp := fmt.Sprintf("%6.2f s  ", t.seen[text].Seconds())
		fmt.Fprintln(t.out, stamp+strings.Join(wrap(text), "\n"+strings.Repeat(" ", len(stamp)+2)))
	}
	return t.seen[text]
}

func (t *timeline) has(text string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, seen := t.seen[text]
	return seen
}

func wrap(text string) []string {
	var lines []string
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= textWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
