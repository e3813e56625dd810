//go:build e2e

package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

type benchResults struct {
	starts, laggedStarts map[*contender][]timedStart
	largeStarts          map[*contender]timedStart
	proofs               map[*lagKind][]time.Duration
	rollouts             map[*contender]fixture.Tally
	idleMiB, peakMiB     map[*contender]float64
	idle                 *idleCost
	throughput, p99      float64
}

func newBenchResults() *benchResults {
	return &benchResults{
		starts: map[*contender][]timedStart{}, laggedStarts: map[*contender][]timedStart{}, largeStarts: map[*contender]timedStart{},
		proofs: map[*lagKind][]time.Duration{}, rollouts: map[*contender]fixture.Tally{}, idleMiB: map[*contender]float64{}, peakMiB: map[*contender]float64{},
	}
}

func mean(durations []time.Duration) (sum time.Duration) {
	for _, duration := range durations {
		sum += duration
	}
	return sum / time.Duration(max(len(durations), 1))
}

func median(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}

// summarize returns the failures, and the mean times in seconds.
func summarize(starts []timedStart) (failed int, ready, callable float64) {
	for _, start := range starts {
		ready += start.ready.Seconds() / float64(len(starts))
		callable += start.callable.Seconds() / float64(len(starts))
		if start.failed {
			failed++
		}
	}
	return failed, ready, callable
}

type benchRow struct {
	measure, target string
	// cells lacks the contenders that were not measured.
	cells map[*contender]string
	met   bool
	// waived means that the target is missed on purpose, and docs/benchmarks.md says why.
	waived bool
}

// rows has those that were measured for the library.
func (r *benchResults) rows() []benchRow {
	rows := slices.Concat(startRows("", r.starts), startRows(", with lag", r.laggedStarts))
	ours := func(measure, target string, met bool, format string, values ...any) {
		rows = append(rows, benchRow{measure: measure, target: target, cells: map[*contender]string{benchLibrary: fmt.Sprintf(format, values...)}, met: met})
	}
	if tally, measured := r.rollouts[benchLibrary]; measured {
		row := benchRow{measure: "Failed calls in rollouts and deletions", target: "0 of at least 10,000", cells: map[*contender]string{}, met: len(tally.Failures) == 0}
		for c, tally := range r.rollouts {
			row.cells[c] = fmt.Sprintf("%d of %d", len(tally.Failures), tally.Calls)
		}
		rows = append(rows, row)
	}
	for _, kind := range []*lagKind{shortRefusal, longRefusal, shortSilence, longSilence} {
		if proofs := r.proofs[kind]; len(proofs) > 0 {
			ours("Route open to proof done, median, "+kind.name, "100 ms",
				median(proofs) <= 100*time.Millisecond, "%d ms (%d runs)", median(proofs).Milliseconds(), len(proofs))
			rows[len(rows)-1].waived = !kind.announced
		}
	}
	if r.throughput > 0 {
		ours("Admission throughput, to stock", "0.98 ×", r.throughput >= 0.98, "%.3f ×", r.throughput)
		ours("Admission p99, to stock", "1.02 ×", r.p99 <= 1.02, "%.3f ×", r.p99)
	}
	if r.idle != nil {
		ours("Idle API requests a minute, besides watches", "2, no writes", r.idle.perMinute <= 2 && r.idle.writes == 0, "%.1f, %d writes", r.idle.perMinute, r.idle.writes)
	}
	rows = slices.Concat(rows, memoryRows("Idle memory", r.idleMiB, 5), memoryRows("Peak memory in a large cluster", r.peakMiB, 30))
	if len(r.largeStarts) == 2 {
		row := benchRow{measure: "Apply to Ready in a large cluster", cells: map[*contender]string{}, met: true}
		for c, start := range r.largeStarts {
			row.cells[c] = fmt.Sprintf("%.1f s", start.ready.Seconds())
		}
		rows = append(rows, row)
	}
	return rows
}

func startRows(suffix string, starts map[*contender][]timedStart) []benchRow {
	if len(starts[benchLibrary]) == 0 || len(starts[benchStarted]) == 0 {
		return nil
	}
	failures, ready, callable := map[*contender]string{}, map[*contender]string{}, map[*contender]string{}
	for c, runs := range starts {
		failed, toReady, toCallable := summarize(runs)
		failures[c], ready[c], callable[c] = fmt.Sprintf("%d of %d", failed, len(runs)), fmt.Sprintf("%.2f s", toReady), fmt.Sprintf("%.2f s", toCallable)
	}
	failed, ours, _ := summarize(starts[benchLibrary])
	_, _, floor := summarize(starts[benchStarted])
	ready[benchLibrary] += fmt.Sprintf(" (%.2f ×)", ours/floor)
	return []benchRow{
		{measure: "Failed first calls" + suffix, target: "0", cells: failures, met: failed == 0},
		{measure: "Apply to Ready" + suffix, target: "1.1 × `StartedChecker`'s first success", cells: ready, met: ours <= 1.1*floor},
		{measure: "Apply to first success" + suffix, cells: callable, met: true},
	}
}

func memoryRows(measure string, miB map[*contender]float64, allowed float64) []benchRow {
	if len(miB) < 2 {
		return nil
	}
	extra := miB[benchLibrary] - miB[benchStarted]
	return []benchRow{{measure: measure, target: fmt.Sprintf("+%.0f MiB", allowed), cells: map[*contender]string{
		benchStarted: fmt.Sprintf("%.1f MiB", miB[benchStarted]), benchLibrary: fmt.Sprintf("%.1f MiB (%+.1f)", miB[benchLibrary], extra),
	}, met: extra <= allowed}}
}

func (r *benchResults) table() string {
	var table strings.Builder
	table.WriteString("| |")
	for _, c := range contenders {
		table.WriteString(" " + c.name + " |")
	}
	table.WriteString(" Target |\n" + strings.Repeat("|---", len(contenders)+2) + "|\n")
	for _, row := range r.rows() {
		table.WriteString("| " + row.measure + " |")
		for _, c := range contenders {
			table.WriteString(" " + row.cells[c] + " |")
		}
		if !row.met {
			row.target += ", **missed**"
		}
		table.WriteString(" " + row.target + " |\n")
	}
	return table.String()
}

// publish prints the table, and puts that of a whole run in the manual.
func (r *benchResults) publish() {
	AddReportEntry("Results", "\n"+r.table())
	if suite, _ := GinkgoConfiguration(); len(suite.FocusStrings) > 0 || r.throughput == 0 {
		return
	}
	page := filepath.Join(cluster.Root(), "docs", "benchmarks.md")
	text, err := os.ReadFile(page)
	Expect(err).NotTo(HaveOccurred())
	text = regexp.MustCompile(`(?s)<!-- table -->.*<!-- /table -->`).ReplaceAllLiteral(text, []byte("<!-- table -->\n"+r.table()+"<!-- /table -->"))
	Expect(os.WriteFile(page, text, 0o644)).To(Succeed())
	Expect(os.WriteFile(filepath.Join(cluster.Root(), "docs", "benchmarks.svg"), []byte(r.chart()), 0o644)).To(Succeed())
}

// chart draws, for each contender, how often a first call failed and how long Ready took.
func (r *benchResults) chart() string {
	const left, panel, bar, top, step = 210, 330, 220, 50, 30
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="14">`+"\n", left+2*panel, top+step*len(contenders))
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	slowest := 0.0
	for _, c := range contenders {
		_, ready, _ := summarize(r.starts[c])
		slowest = max(slowest, ready)
	}
	for column, title := range []string{"Failed first calls", "Apply to Ready, mean"} {
		fmt.Fprintf(&svg, `<text x="%d" y="24" font-weight="bold">%s</text>`+"\n", left+column*panel, title)
	}
	for i, c := range contenders {
		y, color := top+i*step, "#999"
		if c == benchLibrary {
			color = "#1f6feb"
		}
		draw := func(x int, share float64, label string) {
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
				x, y-10, max(share*bar, 1), color, float64(x)+share*bar+8, y+4, label)
		}
		failed, ready, _ := summarize(r.starts[c])
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-10, y+4, strings.ReplaceAll(c.name, "`", ""))
		draw(left, float64(failed)/float64(len(r.starts[c])), fmt.Sprintf("%d of %d", failed, len(r.starts[c])))
		draw(left+panel, ready/slowest, fmt.Sprintf("%.1f s", ready))
	}
	return svg.String() + "</svg>\n"
}
