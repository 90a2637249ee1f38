package conformance

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/buildinfo"
)

// A verdict is how a check has ended.
type verdict string

const (
	agrees  verdict = "agrees"
	differs verdict = "DIFFERS"
	failed  verdict = "NO ANSWER"
	skipped verdict = "not run"
)

const (
	interrupted   = "Interrupted"
	needsInternal = "It needs -internal"
)

// A result is a row of the report.
type result struct {
	name                       string
	verdict                    verdict
	expected, observed, detail string
}

func (r result) judge(asExpected bool) result {
	r.verdict = differs
	if asExpected {
		r.verdict = agrees
	}
	return r
}

func (r result) skip(why string) result {
	r.verdict, r.observed, r.detail = skipped, "", why
	return r
}

// fail records an error, unless the suite's context has ended and so caused it.
func (r result) fail(ctx context.Context, err error) result {
	if ctx.Err() != nil {
		return r.skip(interrupted)
	}
	r.verdict, r.observed, r.detail = failed, "", err.Error()
	return r
}

// Report is what a run has found.
type Report struct {
	header          string
	readings, edits []result
	// refused are the writes that the guard has stopped.
	refused  []string
	redactor redactor
}

func (r Report) count(v verdict) int {
	return len(slices.DeleteFunc(slices.Concat(r.readings, r.edits), func(res result) bool { return res.verdict != v }))
}

// Differs reports whether the target does something other than the docs say.
func (r Report) Differs() bool { return r.count(differs)+len(r.refused) > 0 }

// Complete reports whether every check that ran has an answer.
func (r Report) Complete() bool { return r.count(failed) == 0 }

// String returns Markdown that names no project, network, node, account, host or IP.
func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text,
		"## Holdfast conformance\n\n%s\n\n%d agree, %d differ, %d have no answer, and %d were not run.\n", r.header,
		r.count(agrees), r.count(differs), r.count(failed), r.count(skipped))
	r.writeTable(&text, "| Reading | Result | The fake | The target | Detail |", r.readings)
	r.writeTable(&text, "| Restart or edit | Result | The docs | The target | Detail |", r.edits)
	for _, write := range r.refused {
		fmt.Fprintf(&text, "\nThe suite stopped a write to something that is not its own: %s\n", r.cell(write))
	}
	return text.String()
}

func (r Report) writeTable(text *strings.Builder, head string, results []result) {
	if len(results) > 0 {
		fmt.Fprintf(text, "\n%s\n|---|---|---|---|---|\n", head)
	}
	for _, res := range results {
		if res.verdict == agrees && res.observed == res.expected {
			res.detail = ""
		}
		fmt.Fprintf(text, "| %s | %s | %s | %s | %s |\n",
			res.name, res.verdict, res.expected, r.cell(res.observed), r.cell(res.detail))
	}
}

var unsafeInCell = regexp.MustCompile(`[\pC\s|<>]+`)

func (r Report) cell(text string) string {
	const longest = 400
	runes := []rune(unsafeInCell.ReplaceAllString(r.redactor.redact(text), " "))
	if len(runes) > longest {
		return string(runes[:longest]) + "…"
	}
	return string(runes)
}

func (s *Suite) newReport() Report {
	return Report{
		header: fmt.Sprintf("Holdfast %s on %s: region %s, %d nodes, Kubernetes %s, settle time %s.",
			buildinfo.Version(), s.opts.Target.Name, s.site.region, len(s.site.nodes), s.version, s.opts.Settle),
		redactor: s.redactor(),
	}
}

// A redactor takes the user's names out of the texts of errors, in order.
type redactor []redaction

type redaction struct {
	pattern *regexp.Regexp
	with    string
}

func (r redactor) redact(text string) string {
	for _, each := range r {
		text = each.pattern.ReplaceAllLiteralString(text, each.with)
	}
	return text
}

func (s *Suite) redactor() redactor {
	names := func(with string, words ...string) redaction {
		// The longest first, since one name may begin another.
		slices.SortFunc(words, func(a, b string) int { return len(b) - len(a) })
		for i, word := range words {
			words[i] = regexp.QuoteMeta(word)
		}
		return redaction{regexp.MustCompile(`\b(` + strings.Join(words, "|") + `)\b`), with}
	}
	var nodes []string
	for _, n := range s.site.nodes {
		nodes = append(nodes, n.name, path.Base(n.vm))
	}
	return redactor{
		{regexp.MustCompile(`https?://[^/\s"']+`), "HOST"},
		{regexp.MustCompile(`(?s)Response: .*`), "(the token server's reply)"},
		{regexp.MustCompile(`[\w.+-]+@[\w.-]+|User "[^"]*"`), "ACCOUNT"},
		{regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}\b|\[[0-9a-f]*:[0-9a-f:]+\]`), "IP"},
		{regexp.MustCompile(`\b[0-9a-f]{1,4}(:[0-9a-f]{0,4}){3,7}`), "IP"},
		{regexp.MustCompile(`subnetworks/[-a-z0-9]+`), "subnetworks/NETWORK"},
		{regexp.MustCompile(`\b\d{9,}\b`), "NUMBER"},
		names("HOST", s.server.Hostname()),
		names("NODE", nodes...),
		names("TAG", slices.Clone(s.site.tags)...),
		names("NETWORK", path.Base(s.site.network), path.Base(s.site.subnetwork)),
		names("PROJECT", s.site.project, s.site.networkProject()),
	}
}
