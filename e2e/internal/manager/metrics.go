package manager

import (
	"context"
	"fmt"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Series selects the samples of a counter or gauge that have the given labels.
type Series struct {
	Name   string
	Labels map[string]string
}

// Ensured counts the syncs that a start, a new Service or an edit caused, and that ended in sync.
func Ensured() Series {
	return Series{Name: "holdfast_syncs_total", Labels: map[string]string{"trigger": "ensure", "reason": "InSync"}}
}

// EnsureCalls is Ensured with any result. An edit whose leftovers wait for the settle time ends as Syncing.
func EnsureCalls() Series {
	return Series{Name: "holdfast_syncs_total", Labels: map[string]string{"trigger": "ensure"}}
}

// InSync counts the Services that the process has found or brought in sync.
func InSync() Series {
	return Series{Name: "holdfast_services", Labels: map[string]string{"reason": "InSync"}}
}

// DriftPasses counts the completed drift passes.
func DriftPasses() Series { return Series{Name: "holdfast_drift_passes_total"} }

// Leading is 1 while the process holds the lease.
func Leading() Series { return Series{Name: "leader_election_master_status"} }

// Count returns the sum of a series, which is 0 if it has no sample yet.
func (m *Manager) Count(ctx context.Context, series Series) (int, error) {
	text, err := m.Get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		return 0, fmt.Errorf("parse the metrics: %w", err)
	}
	sum := 0.0
	for _, sample := range families[series.Name].GetMetric() {
		if series.selects(sample) {
			sum += sample.GetCounter().GetValue() + sample.GetGauge().GetValue()
		}
	}
	return int(sum), nil
}

// AwaitCount waits until a series has reached a value.
func (m *Manager) AwaitCount(ctx context.Context, series Series, atLeast int) error {
	return m.Await(ctx, func() error {
		count, err := m.Count(ctx, series)
		if err == nil && count < atLeast {
			return fmt.Errorf("%s%v is %d, not yet %d", series.Name, series.Labels, count, atLeast)
		}
		return err
	})
}

func (s Series) selects(sample *dto.Metric) bool {
	matched := 0
	for _, label := range sample.GetLabel() {
		if value, named := s.Labels[label.GetName()]; named && value == label.GetValue() {
			matched++
		}
	}
	return matched == len(s.Labels)
}
