package planner

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// vmsIn returns so many VMs in each of the zones z0, z1 and so on.
func vmsIn(counts ...int) []model.VM {
	var vms []model.VM
	for zone, count := range counts {
		for i := range count {
			vms = append(vms, model.VMIn(fmt.Sprint("z", zone), fmt.Sprint("vm-", i)))
		}
	}
	return model.Set(vms)
}

func TestASubsetIsSpreadOverZones(t *testing.T) {
	for _, c := range []struct{ zones, want []int }{
		{[]int{3, 2}, []int{3, 2}},
		{[]int{100}, []int{24}},
		{[]int{50, 50, 50}, []int{8, 8, 8}},
		{[]int{2, 50, 50}, []int{2, 11, 11}},
		{[]int{50, 50, 50, 50, 50}, []int{4, 4, 4, 4, 4}},
	} {
		counts := map[string]int{}
		for _, vm := range subset(vmsIn(c.zones...), nil, 24, "seed") {
			counts[vm.Zone()]++
		}
		var got []int
		for _, zone := range slices.Sorted(maps.Keys(counts)) {
			got = append(got, counts[zone])
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("zones of %v nodes give %v, want %v", c.zones, got, c.want)
		}
	}
}

func TestASubsetIsWithinItsSizeAndAtRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		vms := vmsIn(rapid.SliceOfN(rapid.IntRange(1, 40), 1, 6).Draw(t, "zones")...)
		before := model.Set(rapid.SliceOf(rapid.SampledFrom(vms)).Draw(t, "members"))
		chosen := subset(vms, before, 24, "seed")
		if len(chosen) == 0 || len(chosen) > 24 || len(model.Without(chosen, vms)) > 0 {
			t.Fatalf("chose %v", chosen)
		}
		if again := subset(vms, chosen, 24, "seed"); !slices.Equal(again, chosen) {
			t.Fatalf("%v became %v", chosen, again)
		}
	})
}
