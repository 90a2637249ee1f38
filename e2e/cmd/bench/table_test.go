package main

import (
	"slices"
	"strings"
	"testing"
)

func TestMissedTargets(t *testing.T) {
	var results table
	results.add("good", figure{"writes", calls, 0, 0}, figure{"time", seconds, 9, noTarget})
	if err := results.misses(); err != nil {
		t.Errorf("no target was missed, but: %v", err)
	}

	results.add("bad", figure{"writes", calls, 1, 0})
	if err := results.misses(); err == nil || !strings.Contains(err.Error(), "bad") {
		t.Errorf("the miss is reported as %v", err)
	}
	var printed strings.Builder
	if err := results.print(&printed); err != nil || strings.Count(printed.String(), "MISSED") != 1 {
		t.Errorf("want one miss, got %v:\n%s", err, &printed)
	}
}

func TestChoose(t *testing.T) {
	chosen, err := choose("foreign, large")
	if want := []string{"large", "foreign"}; err != nil || !slices.Equal(namesOf(chosen), want) {
		t.Errorf("got %q, %v; want %q", namesOf(chosen), err, want)
	}
	if _, err := choose("lage"); err == nil {
		t.Error("an unknown scenario was accepted")
	}
}
