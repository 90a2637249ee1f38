// Package checkup holds what the checks of holdfast doctor share across
// providers: their results, and the search for the programs that run in a cluster.
package checkup

import (
	"fmt"
	"slices"
	"strings"
)

// Result is how a check, or one finding of it, came out.
type Result string

// The results, from the best to the worst.
const (
	Passed Result = "passed"
	// Skipped is a check that the user asked to leave out.
	Skipped Result = "skipped"
	// Warning does not stand in the way of a switch.
	Warning Result = "warning"
	// NotChecked could not be found out, and so may hide a problem.
	NotChecked Result = "notChecked"
	Problem    Result = "problem"
)

// Worse returns the worse of two results.
func Worse(a, b Result) Result {
	order := []Result{Passed, Skipped, Warning, NotChecked, Problem}
	return order[max(0, slices.Index(order, a), slices.Index(order, b))]
}

// Finding is something that is wrong or unknown, and what to do about it.
type Finding struct {
	Result  Result `json:"result"`
	Message string `json:"message"`
	Cure    string `json:"cure"`
}

// Check is one topic of a report.
type Check struct {
	Name string `json:"name"`
	// Result is the worst of the findings'.
	Result Result `json:"result"`
	// Subject says what was looked at.
	Subject  string    `json:"subject,omitempty"`
	Findings []Finding `json:"findings"`
}

// New returns a check without findings.
func New(name string) *Check { return &Check{Name: name, Result: Passed, Findings: []Finding{}} }

// Add records a finding, unless the check has it already. It returns the check.
func (c *Check) Add(result Result, message, cure string) *Check {
	if finding := (Finding{result, message, cure}); !slices.Contains(c.Findings, finding) {
		c.Result, c.Findings = Worse(c.Result, result), append(c.Findings, finding)
	}
	return c
}

// Unreadable records that a read failed. It returns the check.
func (c *Check) Unreadable(err error) *Check {
	return c.Add(NotChecked, err.Error(), "run doctor again, with credentials that may read this")
}

// Some spells a set that may be large, as in "12 nodes (a, b, c, d, e and 7 more)".
func Some(noun string, names []string) string {
	const shown = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	switch {
	case len(names) == 1:
		return noun + " " + names[0]
	case len(names) > shown:
		return fmt.Sprintf("%d %ss (%s and %d more)",
			len(names), noun, strings.Join(names[:shown], ", "), len(names)-shown)
	default:
		return fmt.Sprintf("%d %ss (%s)", len(names), noun, strings.Join(names, ", "))
	}
}

// Count spells "1 node" and "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
