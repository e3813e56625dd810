package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/internal/webhooks"
)

var printers = map[string]func(io.Writer, *inspect.Result) error{"text": printText, "json": printJSON}

var verdictWords = map[inspect.Verdict]string{
	inspect.Callable: "callable", inspect.NotCallable: "NOT CALLABLE", inspect.Unknown: "CANNOT TELL",
}

var basisWords = map[inspect.Basis]string{
	inspect.Proved: " (proved)", inspect.RouteProved: " (route proved)", inspect.Inferred: " (inferred)",
}

func printJSON(w io.Writer, report *inspect.Result) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// page prints each finding in full once, for many entries share one Service.
type page struct {
	strings.Builder
	printed map[string]bool
}

func printText(w io.Writer, report *inspect.Result) error {
	p := &page{printed: map[string]bool{}}
	// The worst come last, where a terminal leaves them in sight.
	order := []inspect.Verdict{inspect.Callable, inspect.Unknown, inspect.NotCallable}
	var tally []string
	for _, verdict := range order {
		matching := slices.DeleteFunc(slices.Clone(report.Webhooks), func(webhook inspect.Webhook) bool { return webhook.Verdict != verdict })
		for _, webhook := range matching {
			p.webhook(webhook)
		}
		if len(matching) > 0 {
			tally = append(tally, fmt.Sprintf("%d %s", len(matching), strings.ToLower(verdictWords[verdict])))
		}
	}
	for _, finding := range report.Findings {
		p.finding(finding)
		p.WriteString("\n")
	}
	if len(tally) == 0 {
		tally = []string{"none found"}
	}
	fmt.Fprintf(p, "%s: %s (webhooks: %s)\n", report.Target, verdictWords[report.Verdict], strings.Join(tally, ", "))
	_, err := io.WriteString(w, p.String())
	return err
}

func (p *page) webhook(webhook inspect.Webhook) {
	name := webhook.Name
	if webhook.Kind == webhooks.Conversion {
		name = "conversion"
	}
	fmt.Fprintf(p, "%s in %s/%s: %s%s\n", name, strings.ToLower(string(webhook.Kind)), webhook.Owner, verdictWords[webhook.Verdict], basisWords[webhook.Basis])
	p.line("url", webhook.URL)
	if webhook.FailOpen && webhook.Verdict == inspect.NotCallable {
		p.line("effect", "failurePolicy is Ignore, so writes are admitted unchecked")
	}
	for _, fact := range webhook.Proved {
		p.line("proved", fact)
	}
	for _, guess := range webhook.Inferred {
		p.line("inferred", guess)
	}
	for _, finding := range webhook.Findings {
		p.finding(finding)
	}
	p.WriteString("\n")
}

func (p *page) finding(finding inspect.Finding) {
	headline := fmt.Sprintf("%s: %s", finding.Reason, finding.Cause)
	if p.printed[headline] {
		p.line(strings.ToLower(string(finding.Severity)), headline+" (as above)")
		return
	}
	p.printed[headline] = true
	p.line(strings.ToLower(string(finding.Severity)), headline)
	p.line("  evidence", finding.Evidence)
	p.line("  fix", finding.Fix)
}

func (p *page) line(label, text string) {
	if text != "" {
		fmt.Fprintf(p, "  %-11s %s\n", label, text)
	}
}
