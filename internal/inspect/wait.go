package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
)

// DefaultCalls is how many calls in a row a wait demands unless told otherwise.
const DefaultCalls = 3

const (
	// roundPause is the time between inspections while no call is failing.
	roundPause = 250 * time.Millisecond
	// While calls fail, they alone are repeated, every callPause for callSpell.
	callPause = 100 * time.Millisecond
	callSpell = 2 * time.Second
	// hopelessAfter leaves time for the rest of an installation to arrive.
	hopelessAfter = 10 * time.Second
	// A round that is cut short brings news only if it hung for tellingRound longer than the one before.
	tellingRound = 2 * time.Second
)

// Wait inspects until the target is callable, its rollout is complete, and
// several calls in a row have passed. It returns the last report, also when ctx
// ends or when nothing has changed for a while that only the user can change.
func (in *Inspector) Wait(ctx context.Context) *Result {
	in.hedging = &hedgePace{}
	defer func() { in.hedging = nil }()
	var last *Result
	var lastTook time.Duration
	hopeful := time.Now()
	for {
		o := &observation{}
		in.read(ctx, o)
		if ctx.Err() != nil && last != nil {
			return last
		}
		began := time.Now()
		in.probe(ctx, o)
		verdict := judge{observation: o, options: in.options, waiting: true}
		report := verdict.report()
		for calls := 1; report.Verdict == Callable && calls < cmp.Or(in.options.Calls, DefaultCalls); calls++ {
			in.confirm(ctx, o)
			report = verdict.report()
			if ctx.Err() != nil {
				return cutShort(report, calls)
			}
		}
		if report.Verdict == Callable {
			return report
		}
		if ctx.Err() != nil {
			if last != nil && time.Since(began) < lastTook+tellingRound {
				return last
			}
			return report
		}

		if last, lastTook = report, time.Since(began); !hopeless(report) {
			hopeful = time.Now()
		} else if time.Since(hopeful) > hopelessAfter {
			return report
		}
		if in.options.Progress != nil {
			in.options.Progress(report)
		}
		in.pause(ctx, o)
	}
}

// confirm repeats the calls without hedging, since one that hangs must break the row.
func (in *Inspector) confirm(ctx context.Context, o *observation) {
	pace := in.hedging
	in.hedging = nil
	defer func() { in.hedging = pace }()
	in.callAgain(ctx, o)
}

// pause returns early when calls that failed begin to pass.
func (in *Inspector) pause(ctx context.Context, o *observation) {
	if !in.failing(o) {
		sleep(ctx, roundPause)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callSpell)
	defer cancel()
	for sleep(ctx, callPause) && !in.callAgain(ctx, o) {
	}
}

func sleep(ctx context.Context, duration time.Duration) (completed bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// hopeless reports that all that stands in the way is for the user to change.
func hopeless(report *Result) bool {
	lasting := []diagnosis.Reason{diagnosis.NotProved, diagnosis.PermissionDenied, diagnosis.ManifestRejected}
	return !slices.ContainsFunc(report.Obstacles(), func(f Finding) bool { return !slices.Contains(lasting, f.Reason) })
}

func cutShort(report *Result, calls int) *Result {
	report.Findings = append(report.Findings, newFinding(Gap, diagnosis.StageAPIServer, &diagnosis.Finding{
		Reason: diagnosis.Timeout, Cause: "time ran out after " + count(calls, "call") + " in a row had passed", Fix: "allow more time",
	}))
	report.Verdict = verdictOf(report.Obstacles())
	return report
}
