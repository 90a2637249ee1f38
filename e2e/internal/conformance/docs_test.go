package conformance

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// table returns the cells in the body of the first table under a heading.
func table(t *testing.T, page, heading string) (rows [][]string) {
	t.Helper()
	text, err := os.ReadFile("../../../docs/" + page)
	must(t, err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	_, body, _ := strings.Cut(section, "---|\n")
	body, _, _ = strings.Cut(body, "\n\n")
	for line := range strings.Lines(body) {
		rows = append(rows, strings.Split(strings.Trim(line, "| \n"), " | "))
	}
	if len(rows) == 0 {
		t.Fatalf("docs/%s has no table under %q", page, heading)
	}
	return rows
}

func unquoted(cell string) string { return strings.ReplaceAll(cell, "`", "") }

func TestEveryReadingInTheDocsHasACheck(t *testing.T) {
	var documented, checked [][2]string
	for _, row := range table(t, "reference/fake.md", "Readings of unverified behaviour") {
		documented = append(documented, [2]string{unquoted(row[0]), unquoted(row[2])})
	}
	for _, r := range readings() {
		checked = append(checked, [2]string{r.id, r.fake})
	}
	if diff := cmp.Diff(checked, documented); diff != "" {
		t.Errorf("-the suite +docs/reference/fake.md:\n%s", diff)
	}
}

// A switch is a reading too, and so is what cuts a connection.
func TestOtherTablesOfTheFakeNameTheirReadings(t *testing.T) {
	const page = "reference/fake.md"
	for _, row := range slices.Concat(table(t, page, "Switches"), table(t, page, "Traffic")) {
		for id := range strings.SplitSeq(unquoted(row[len(row)-1]), ", ") {
			if id != "Documented" && !slices.Contains(checkNames(), id) {
				t.Errorf("the row %q of docs/reference/fake.md names the reading %q, which the suite lacks", row[0], id)
			}
		}
	}
}

func TestEveryRowOfTheEditTableHasAnEdit(t *testing.T) {
	documented, checked := map[string]bool{}, map[string]bool{}
	for _, row := range table(t, "explanation/gce.md", "Edits") {
		documented[row[0]] = strings.Contains(row[2], "stops")
	}
	for _, st := range stories() {
		for _, e := range st.edits {
			if stops, seen := checked[e.row]; seen && stops != e.stops {
				t.Errorf("the edits of the row %q disagree on whether traffic stops", e.row)
			}
			checked[e.row] = e.stops
		}
	}
	if diff := cmp.Diff(checked, documented); diff != "" {
		t.Errorf("whether traffic stops (-the suite +docs/explanation/gce.md):\n%s", diff)
	}
}
