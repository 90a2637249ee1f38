package record

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// GroupPrefix starts the name of each VRRP instance that Services share.
const GroupPrefix = "services_"

// Favourites deals the groups out to the directors that have them, so that each gets as few as possible.
// It returns the director by the group's name. All who read the same Leases get the same result.
func Favourites(reports []Report, now time.Time) map[string]string {
	candidates := map[string][]string{}
	for _, report := range reports {
		for _, instance := range report.Instances {
			if strings.HasPrefix(instance.Name, GroupPrefix) && !report.Silent(now) {
				candidates[instance.Name] = append(candidates[instance.Name], report.Node)
			}
		}
	}
	favourites, load := map[string]string{}, map[string]int{}
	for _, group := range slices.Sorted(maps.Keys(candidates)) {
		node := slices.MinFunc(candidates[group], func(a, b string) int {
			return cmp.Or(cmp.Compare(load[a], load[b]), cmp.Compare(a, b))
		})
		favourites[group] = node
		load[node]++
	}
	return favourites
}
