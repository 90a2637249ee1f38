package loadbalancer_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// The action of these steps is the error that they end with.
type step = loadbalancer.Step[error]

// startTimes applies a plan whose steps each take a second of virtual time.
func startTimes(ctx context.Context, plan loadbalancer.Plan[error]) (map[string]int, error) {
	var mu sync.Mutex
	began, started := time.Now(), map[string]int{}
	err := plan.Apply(ctx, func(_ context.Context, s step) error {
		mu.Lock()
		started[s.Name] = int(time.Since(began) / time.Second)
		mu.Unlock()
		time.Sleep(time.Second)
		return s.Action
	})
	return started, err
}

func TestApplyHoldsBackOnlyWhatDependsOnAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		var plan loadbalancer.Plan[error]
		a, b := plan.Add(step{Name: "a"}), plan.Add(step{Name: "b"})
		plan.Add(step{Name: "last"}, plan.Add(step{Name: "both"}, a, b), a)
		plan.Add(step{Name: "after failure"},
			plan.Add(step{Verb: loadbalancer.Create, Kind: "pool", Name: "fails", Action: refused}))
		plan.Add(step{Name: "after tentative"}, plan.Add(step{Name: "tentative", Tentative: true}))

		started, err := startTimes(t.Context(), plan)
		if diff := cmp.Diff(map[string]int{"a": 0, "b": 0, "fails": 0, "both": 1, "last": 2}, started); diff != "" {
			t.Error(diff)
		}
		if !errors.Is(err, refused) || err.Error() != "create pool fails: refused" {
			t.Errorf("got %v", err)
		}
	})
}

func TestApplyStartsNothingOnceCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plan loadbalancer.Plan[error]
		plan.Add(step{Name: "second"}, plan.Add(step{Name: "first"}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if started, err := startTimes(ctx, plan); len(started) != 1 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("started %v, with %v", started, err)
		}
	})
}

func TestApplyRefusesACycle(t *testing.T) {
	started, err := startTimes(t.Context(), loadbalancer.Plan[error]{{After: []loadbalancer.StepID{0}}})
	if err == nil || len(started) > 0 {
		t.Errorf("started %v, with %v", started, err)
	}
}

func TestDifferences(t *testing.T) {
	type resource struct {
		Untagged string
		IP       netip.Addr     `diff:"ip"`
		Ranges   []netip.Prefix `diff:"ranges"`
		Ports    []int          `diff:"ports"`
		Enabled  bool           `diff:"enabled"`
	}
	ranges := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	live := resource{Untagged: "a", Ranges: ranges, Ports: []int{}, Enabled: true}
	if differences := loadbalancer.Compare(live,
		resource{Ranges: slices.Clone(ranges), Enabled: true}); differences != nil {
		t.Errorf("equal values differ in %v", differences)
	}
	wanted := resource{
		IP: netip.MustParseAddr("192.0.2.1"), Ranges: ranges, Ports: []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10},
	}
	for want, differences := range map[string][]loadbalancer.Difference{
		"update rule r: ip (none) -> 192.0.2.1; ports (none) -> [1 2 3 4 5 6 7 8 and 2 more]; " +
			"enabled true -> false": loadbalancer.Compare(live, wanted),
		"update rule r: ranges [192.0.2.0/24]; enabled true": loadbalancer.Describe(live),
	} {
		got := (step{Verb: loadbalancer.Update, Kind: "rule", Name: "r", Differences: differences}).String()
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
