package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

var (
	// A label is matched in a selector, grouped by, or shown in a legend or a message.
	labelUse   = regexp.MustCompile(`(\w+)(?:=~?|!=|!~)"|\bby \(([^)]*)\)|\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	notASeries = regexp.MustCompile(
		`\{[^}]*\}|\[[^\]]*\]|\b(by|on) \([^)]*\)|\w+\(|\b(and|or|unless|offset|sum|max|min|count)\b`)
	identifier = regexp.MustCompile(`\b[a-zA-Z_]\w*`)
)

// exportedSeries returns the labels of each series that the programs export.
func exportedSeries(t *testing.T) map[string][]string {
	t.Helper()
	rows, err := metrics("provider")
	must(t, err)
	// Prometheus makes the first. The framework makes the second, which e2e/ reads.
	series := map[string][]string{"up": nil, "leader_election_master_status": {"name"}}
	for _, r := range rows {
		name, labels := strings.Trim(r[0], "`"), identifier.FindAllString(r[2], -1)
		if r[1] == "histogram" {
			series[name+"_bucket"], series[name+"_sum"], series[name+"_count"] = append(labels, "le"), labels, labels
		} else {
			series[name] = labels
		}
	}
	return series
}

// checkQuery checks the names in a query, and in a text that presents its result.
func checkQuery(t *testing.T, exported map[string][]string, query, text string) {
	t.Helper()
	// The scrape configuration in docs/guides/monitoring.md adds these.
	known := []string{"job", "instance", "component", "node"}
	names := identifier.FindAllString(notASeries.ReplaceAllString(query, " "), -1)
	if len(names) == 0 {
		t.Errorf("%q names no metric", query)
	}
	for _, name := range names {
		labels, exists := exported[name]
		if !exists {
			t.Errorf("%q: the code has no metric %s", query, name)
		}
		known = append(known, labels...)
	}
	for _, use := range labelUse.FindAllStringSubmatch(query+" "+text, -1) {
		for _, label := range identifier.FindAllString(strings.Join(use[1:], " "), -1) {
			if !slices.Contains(known, label) {
				t.Errorf("%q: its metrics have no label %s", query, label)
			}
		}
	}
}

func TestAlertsNameRealMetrics(t *testing.T) {
	t.Chdir(repository)
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/alerts.yaml")), &file))
	if len(file.Groups) == 0 {
		t.Fatal("there are no rules")
	}
	exported, page := exportedSeries(t), read(t, "docs/guides/monitoring.md")
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			checkQuery(t, exported, rule.Expr, rule.Annotations.Summary)
			if !strings.Contains(page, "| "+code(rule.Alert)+" |") {
				t.Errorf("docs/guides/monitoring.md has no row for %s", rule.Alert)
			}
		}
	}
}

func TestDashboardNamesRealMetrics(t *testing.T) {
	t.Chdir(repository)
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("there are no panels")
	}
	exported := exportedSeries(t)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			checkQuery(t, exported, target.Expr, target.LegendFormat)
		}
	}
}
