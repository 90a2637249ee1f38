// Command reference writes docs/reference/names.md from the code. Run it from the
// repository's root, as make generate does.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
)

const (
	pagePath = "docs/reference/names.md"
	preamble = "# Reference\n\n`make generate` writes this page from the code.\n"
)

func main() {
	page, err := render(context.Background())
	if err == nil {
		err = os.WriteFile(pagePath, []byte(page), 0o644) //nolint:gosec // It is a public document.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

// A row is the cells of one line of a table. The first is the name of a thing.
type row []string

type section struct {
	title, intro string
	columns      row
	rows         func() ([]row, error)
}

func sections(ctx context.Context) []section {
	flagColumns, annotationColumns := row{"Flag", "Default", "Meaning"}, row{"Annotation", "Meaning"}
	metricColumns := row{"Metric", "Type", "Labels", "Meaning"}
	return []section{
		{"Annotations on GCE", "", annotationColumns,
			func() ([]row, error) { return annotations("internal/gce/planner/annotations.go") }},
		{"Annotations on bare metal", "", annotationColumns,
			func() ([]row, error) { return annotations("provider/metal/internal/record/record.go") }},
		{"Annotations on a director's Node", "", annotationColumns,
			func() ([]row, error) { return annotations("provider/metal/internal/record/node.go") }},
		{"Events", "These are also the reasons of a Service's conditions. " +
			"[Troubleshooting](../guides/troubleshooting.md) says what to do.",
			row{"Reason", "Type", "Meaning"}, reasons},
		{"Metrics of the controller on GCE",
			"[Monitoring](../guides/monitoring.md) says how to collect them.", metricColumns,
			func() ([]row, error) { return metrics("provider/gce") }},
		{"Metrics of the controller on bare metal", "", metricColumns,
			func() ([]row, error) { return metrics("provider/metal/internal") }},
		{"Metrics of an observer", "", metricColumns,
			func() ([]row, error) { return metrics("provider/internal/observe") }},
		{"Metrics of the agent", "", metricColumns,
			func() ([]row, error) { return metrics("provider/metal/agent") }},
		{"Flags of cloud-controller-manager",
			"These are Holdfast's own, and for GCE unless they say otherwise. `--help` adds the framework's, " +
				"some with [changed defaults](configuration.md#changed-defaults).", flagColumns, controllerFlags},
		{
			"Flags of holdfast-agent",
			"The file and the folders also apply to `check`, `handover`, `resume` and `cleanup`.", flagColumns,
			agentFlags,
		},
		{"Flags of holdfast", "A flag with no command named applies to all of them.",
			row{"Flag", "Commands", "Default", "Meaning"},
			func() ([]row, error) { return commandLineFlags(ctx) }},
	}
}

func render(ctx context.Context) (string, error) {
	var page strings.Builder
	page.WriteString(preamble)
	for _, s := range sections(ctx) {
		rows, err := s.rows()
		if err != nil {
			return "", fmt.Errorf("%s: %w", s.title, err)
		}
		if len(rows) == 0 {
			return "", fmt.Errorf("%s: the code has none", s.title)
		}
		fmt.Fprintf(&page, "\n## %s\n\n", s.title)
		if s.intro != "" {
			fmt.Fprintf(&page, "%s\n\n", s.intro)
		}
		fmt.Fprintf(&page, "%s\n|%s\n", s.columns, strings.Repeat("---|", len(s.columns)))
		for _, r := range rows {
			fmt.Fprintln(&page, r)
		}
	}
	return page.String(), nil
}

func (r row) String() string {
	cells := make([]string, len(r))
	for i, cell := range r {
		cells[i] = strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`)
	}
	return "| " + strings.Join(cells, " | ") + " |"
}

// code sets each text that is not empty as code, and joins them by commas.
func code(texts ...string) string {
	var spans []string
	for _, text := range texts {
		if text != "" {
			spans = append(spans, "`"+text+"`")
		}
	}
	return strings.Join(spans, ", ")
}
