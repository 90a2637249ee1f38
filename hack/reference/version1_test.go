package main

import (
	"slices"
	"strings"
	"testing"
)

// Each line of the test data is a section's title and the cells of one row, but for the last, which is prose.
func TestReferenceOfVersion1(t *testing.T) {
	released := read(t, "testdata/version1/reference.tsv")
	readSources(t)
	now := map[string][]row{}
	for _, s := range sections(t.Context()) {
		rows, err := s.rows()
		must(t, err)
		now[s.title] = rows
	}
	for line := range strings.SplitSeq(strings.TrimSuffix(released, "\n"), "\n") {
		title, cells, _ := strings.Cut(line, "\t")
		if !slices.ContainsFunc(now[title], func(r row) bool { return strings.Join(r[:len(r)-1], "\t") == cells }) {
			t.Errorf("%s: a release had this, which is gone or has changed: %s", title, cells)
		}
	}
}
