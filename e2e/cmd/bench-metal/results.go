//go:build linux

package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"
)

type result struct {
	name, figure, target string
	met                  bool
}

type results []result

func (r *results) add(name, figure, target string, met bool) {
	*r = append(*r, result{name, figure, target, met})
}

// addTimes holds the worst of the times to the target.
func (r *results) addTimes(name string, times []time.Duration, target time.Duration) {
	worst := slices.Max(times)
	r.add(name, fmt.Sprintf("median %.2f s, worst %.2f s", percentile(times, 50).Seconds(), worst.Seconds()),
		fmt.Sprintf("%.1f s", target.Seconds()), worst <= target)
}

func (r results) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nMeasure\tFigure\tTarget\t")
	for _, row := range r {
		verdict := "MISSED"
		if row.met {
			verdict = "met"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", row.name, row.figure, row.target, verdict)
	}
	return table.Flush()
}

// percentile returns the smallest value that at least this many in a hundred do not exceed.
func percentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}
