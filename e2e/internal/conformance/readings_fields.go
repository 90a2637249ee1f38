package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	dropped = "Dropped"
	kept    = "Kept"
)

func fieldReadings() []reading {
	labels := map[string]string{"conformance": "true"}
	labelsOf := func(t *trial, w write) string {
		return either(len(read[struct{ Labels map[string]string }](t, t.do(w)).Labels) == 0, dropped, kept)
	}
	return []reading{
		ask("echoed-affinity", "NONE", func(t *trial) string {
			pool := t.do(t.pool(compute.TargetPool{SessionAffinity: "NONE"}))
			return cmp.Or(read[compute.TargetPool](t, pool).SessionAffinity, "Absent")
		}),
		ask("order-of-lists", "Not kept", func(t *trial) string {
			ranges := series(20, func(n int) string { return fmt.Sprintf("192.0.2.%d/32", n*37%251) })
			echoed := read[compute.Firewall](t, t.do(t.firewall(compute.Firewall{SourceRanges: ranges}))).SourceRanges
			return either(slices.Equal(echoed, ranges), kept, "Not kept")
		}),
		ask("labels-on-address", dropped, func(t *trial) string {
			return labelsOf(t, t.address(compute.Address{Labels: labels}))
		}),
		ask("labels-on-rule", dropped, func(t *trial) string {
			return labelsOf(t, t.rule(compute.ForwardingRule{Target: t.poolOf(), PortRange: "1", Labels: labels}))
		}),
		ask("unknown-field", "Refused with 400", func(t *trial) string {
			return t.tryGet(t.poolOf() + "?fields=nonesuch").withStatus()
		}),
		ask("unselected-page-token", dropped, func(t *trial) string {
			t.poolOf()
			t.poolOf()
			firstPage := t.site.regional("targetPools") + "?maxResults=1"
			if read[page[struct{}]](t, firstPage).NextPageToken == "" {
				t.fail(errors.New("two pools did not make two pages"))
			}
			return either(read[page[struct{}]](t, firstPage+"&fields=items(name)").NextPageToken == "", dropped, kept)
		}),
	}
}

func limitReadings() []reading {
	missingVMs := func(t *trial, n int) []string { return series(n, func(int) string { return t.missingVM() }) }
	return []reading{
		limit("members-on-insert", 200, func(t *trial, n int) write {
			return t.pool(compute.TargetPool{Instances: missingVMs(t, n)})
		}),
		limit("members-per-call", 1000, func(t *trial, n int) write {
			return action(t.poolOf(), "removeInstance", members(missingVMs(t, n)...))
		}),
		limit("firewall-ports", 100, func(t *trial, n int) write {
			return t.firewall(compute.Firewall{Allowed: allowTCP(series(n, strconv.Itoa)...)})
		}),
		limit("firewall-tags", 70, func(t *trial, n int) write {
			return t.firewall(compute.Firewall{TargetTags: series(n, func(int) string { return t.name() })})
		}),
		limit("description-length", 2048, func(t *trial, n int) write {
			return t.pool(compute.TargetPool{Description: strings.Repeat("x", n)})
		}),
		{
			id: "rate-limits", fake: "One for reads and waits, one for writes",
			whyNot: "Reaching a limit would stall the project's other clients",
		},
	}
}

// limit is a reading of how large a request may be.
func limit(id string, most int, sized func(t *trial, n int) write) reading {
	return ask(id, strconv.Itoa(most), func(t *trial) string {
		if !t.try(sized(t, most)).ok() {
			return fmt.Sprintf("%d are refused", most)
		}
		return either(t.try(sized(t, most+1)).ok(), fmt.Sprintf("Over %d", most), strconv.Itoa(most))
	})
}

// series returns the items for 1 to n.
func series(n int, item func(int) string) []string {
	items := make([]string, n)
	for i := range items {
		items[i] = item(i + 1)
	}
	return items
}
