package services

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast-lb/holdfast/fake"
)

var updateGolden = flag.Bool("update", false, "Rewrite testdata/plans.")

// TestGoldenPlans pins the first plan of every change, and the steps that are then applied.
func TestGoldenPlans(t *testing.T) {
	for _, c := range changes() {
		t.Run(c.name, func(t *testing.T) {
			var got string
			inRig(t, fake.Options{}, func(r *rig) {
				c.begin(r)
				got = r.describePlan("web") + "\n" + r.describeSync()
			})
			if strings.Contains(got, "-v6") {
				// The two families' addresses are reserved at once, so either may get the fake's next number.
				got = regexp.MustCompile(`(127\.64\.0\.|:7f40:)\d+`).ReplaceAllString(got, "${1}N")
			}
			path := filepath.Join("testdata", "plans", strings.NewReplacer(", ", "-", " ", "-").Replace(c.name)+".txt")
			if *updateGolden {
				if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path)
			if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
				t.Errorf("if the change is meant, run this test with -update: %v (-want +got):\n%s", err, diff)
			}
		})
	}
}

func (r *rig) describePlan(name string) string {
	preview, err := r.reader().Preview(r.ctx, r.service(name))
	r.must(err)
	var text strings.Builder
	text.WriteString("The plan:\n")
	for n, step := range preview.Steps {
		fmt.Fprintf(&text, "%d. %s\n    after %v", n, step, step.After)
		marks := []bool{step.Additive, step.Tentative, step.Interrupts, slices.Contains(preview.ChangesIP, n)}
		for i, mark := range []string{"additive", "tentative", "interrupts", "changes the IP"} {
			if marks[i] {
				text.WriteString(", " + mark)
			}
		}
		text.WriteString("\n")
	}
	return text.String()
}

// describeSync sorts the Events, because independent steps run side by side.
func (r *rig) describeSync() string {
	earlier := len(r.eventsSince(0))
	r.converge()
	var lines []string
	for _, e := range r.eventsSince(earlier) {
		lines = append(lines, fmt.Sprintf("%s: %s\n", e.Reason, e.Message))
	}
	slices.Sort(lines)
	return "The Events, sorted:\n" + strings.Join(lines, "")
}
