package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// A unit is the format of a figure.
type unit string

const (
	seconds   unit = "%.1f s"
	minutes   unit = "%.0f min"
	calls     unit = "%.0f"
	mebibytes unit = "%.0f MiB"
	times     unit = "%.1fx"
)

// noTarget is the limit of a figure that is only there for comparison.
const noTarget = -1

// A figure is a measurement, and the most that it may be.
type figure struct {
	name         string
	unit         unit
	value, limit float64
}

func (f figure) missed() bool { return f.limit != noTarget && f.value > f.limit }

type row struct {
	scenario string
	figures  []figure
}

type table []row

func (t *table) add(scenario string, figures ...figure) { *t = append(*t, row{scenario, figures}) }

func (t *table) print(w io.Writer) error {
	if len(*t) == 0 {
		return nil
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "\nSCENARIO\tFIGURE\tMEASURED\tTARGET\tRESULT")
	for _, r := range *t {
		scenario := r.scenario
		for _, f := range r.figures {
			target, result := fmt.Sprintf(string(f.unit), f.limit), "met"
			if f.limit == noTarget {
				target, result = "", ""
			} else if f.missed() {
				result = "MISSED"
			}
			fmt.Fprintf(columns, "%s\t%s\t%s\t%s\t%s\n",
				scenario, f.name, fmt.Sprintf(string(f.unit), f.value), target, result)
			scenario = ""
		}
	}
	return columns.Flush()
}

// misses returns an error that names the scenarios which missed a target, if any did.
func (t *table) misses() error {
	var scenarios []string
	for _, r := range *t {
		if slices.ContainsFunc(r.figures, figure.missed) {
			scenarios = append(scenarios, r.scenario)
		}
	}
	if len(scenarios) > 0 {
		return fmt.Errorf("targets were missed in %q", scenarios)
	}
	return nil
}
