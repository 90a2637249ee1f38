// Package loadbalancer holds what every back end shares: a plan as plain
// data, the differences that cause its steps, and its execution.
package loadbalancer

import (
	"fmt"
	"slices"
	"strings"
)

// Verb says what a step does to its resource.
type Verb string

// The verbs of a step.
const (
	Create Verb = "create"
	Update Verb = "update"
	Delete Verb = "delete"
	Await  Verb = "await"
)

// StepID is a step's position in its plan.
type StepID int

// Step is one change to one resource. A is the back end's own account of the
// change, which only that back end executes.
type Step[A any] struct {
	Verb Verb
	// Kind and Name identify the resource, as in "firewall" and "k8s-fw-a1".
	Kind, Name string
	// Differences are the fields that made the step necessary.
	Differences []Difference
	// Why explains a step that its differences do not.
	Why string
	// After lists the earlier steps that must succeed first.
	After []StepID
	// Additive steps take nothing away, so cached state may start them.
	Additive bool
	// Interrupts marks a step that stops traffic which is still wanted.
	Interrupts bool
	// Tentative steps need a value that an earlier step produces, such as a
	// new IP. They are shown but not applied: the next plan has the value.
	Tentative bool
	Action    A
}

// String describes the step in one line.
func (s Step[A]) String() string {
	text := fmt.Sprintf("%s %s %s", s.Verb, s.Kind, s.Name)
	var causes []string
	for _, difference := range s.Differences {
		causes = append(causes, difference.String())
	}
	if s.Why != "" {
		causes = append(causes, s.Why)
	}
	if len(causes) == 0 {
		return text
	}
	return text + ": " + strings.Join(causes, "; ")
}

// Plan is the steps that lead from what is to what is wanted. It is empty
// when nothing differs.
type Plan[A any] []Step[A]

// Add appends a step that waits for the given earlier ones.
func (p *Plan[A]) Add(step Step[A], after ...StepID) StepID {
	step.After = slices.Compact(slices.Sorted(slices.Values(after)))
	*p = append(*p, step)
	return StepID(len(*p) - 1)
}

// Additive reports whether no step removes or replaces anything.
func (p Plan[A]) Additive() bool {
	return !slices.ContainsFunc(p, func(step Step[A]) bool { return !step.Additive })
}

// Interruptions returns the steps that stop wanted traffic.
func (p Plan[A]) Interruptions() []Step[A] {
	return slices.DeleteFunc(slices.Clone(p), func(step Step[A]) bool { return !step.Interrupts })
}
