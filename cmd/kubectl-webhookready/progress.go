package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/internal/plaintext"
)

const (
	clearLine = "\r\x1b[K"
	// heartbeat shows a CI log that the wait is alive.
	heartbeat = 30 * time.Second
)

// progress rewrites one line on a terminal, and elsewhere prints a line for each change.
type progress struct {
	out io.Writer
	// width is zero where out is not a terminal.
	width int
	began time.Time

	last   string
	lastAt time.Time
}

func newProgress(out io.Writer) *progress {
	p := &progress{out: out, began: time.Now()}
	if file, isFile := out.(*os.File); isFile && os.Getenv("TERM") != "dumb" && os.Getenv("CI") == "" {
		p.width, _, _ = term.GetSize(int(file.Fd()))
		p.width = max(p.width, 0)
	}
	return p
}

func (p *progress) show(report *inspect.Result) {
	obstacle := report.Obstacles()[0]
	state := fmt.Sprintf("%s: %s", obstacle.Reason, obstacle.Cause)
	line := fmt.Sprintf("[%s] waiting: %s", p.elapsed(), state)
	if p.width > 0 {
		_, _ = fmt.Fprint(p.out, clearLine, plaintext.Line(line, p.width-1))
	} else if state != p.last || time.Since(p.lastAt) > heartbeat {
		p.last, p.lastAt = state, time.Now()
		_, _ = fmt.Fprintln(p.out, line)
	}
}

func (p *progress) finish(report *inspect.Result, why error) {
	if p.width > 0 {
		_, _ = fmt.Fprint(p.out, clearLine)
	}
	ending := "gave up, since more waiting will not help"
	switch {
	case report.Verdict == inspect.Callable:
		ending = "done"
	case errors.Is(why, context.DeadlineExceeded):
		ending = "timed out"
	case why != nil:
		ending = "interrupted"
	}
	_, _ = fmt.Fprintf(p.out, "[%s] %s\n", p.elapsed(), ending)
}

func (p *progress) elapsed() string { return fmt.Sprintf("%.1fs", time.Since(p.began).Seconds()) }
