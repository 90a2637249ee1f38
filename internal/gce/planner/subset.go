package planner

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// subset chooses at most size of the sorted VMs, as evenly over their zones as can be. Present
// members come first, so that the subset changes only as far as it must. The seed ranks
// the others, so that different Services use different nodes.
func subset(vms, members []model.VM, size int, seed model.Base) []model.VM {
	if len(vms) <= size {
		return vms
	}
	byZone := map[string][]model.VM{}
	for _, vm := range vms {
		byZone[vm.Zone()] = append(byZone[vm.Zone()], vm)
	}
	// Small zones leave what they cannot fill to the others, which all get the same
	// share. A remainder stays unused, so that a new node does not shift it between zones.
	zones := slices.SortedFunc(maps.Keys(byZone), func(a, b string) int { return len(byZone[a]) - len(byZone[b]) })
	level, left := size, size
	for i, zone := range zones {
		level = left / (len(zones) - i)
		if len(byZone[zone]) > level {
			break
		}
		left -= len(byZone[zone])
	}
	var chosen []model.VM
	for _, zone := range zones {
		staying := firstByRank(model.Common(byZone[zone], members), level, seed)
		joining := firstByRank(model.Without(byZone[zone], members), level-len(staying), seed)
		chosen = slices.Concat(chosen, staying, joining)
	}
	return model.Set(chosen)
}

func firstByRank(vms []model.VM, count int, seed model.Base) []model.VM {
	if len(vms) <= count || count == 0 {
		return vms[:min(len(vms), count)]
	}
	ranks := make(map[model.VM]string, len(vms))
	for _, vm := range vms {
		hash := sha256.Sum256([]byte(string(seed) + string(vm)))
		ranks[vm] = string(hash[:])
	}
	byRank := func(a, b model.VM) int { return cmp.Compare(ranks[a], ranks[b]) }
	return slices.SortedFunc(slices.Values(vms), byRank)[:count]
}
