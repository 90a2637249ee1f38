package conformance

import (
	"google.golang.org/api/compute/v1"
)

const noEffect = "No effect"

func memberReadings() []reading {
	return []reading{
		ask("pool-with-missing-vm", accepted, func(t *trial) string {
			return t.try(t.pool(compute.TargetPool{Instances: []string{t.missingVM()}})).verdict()
		}),
		ask("add-missing-vm", "Refused with 404", func(t *trial) string {
			return t.try(action(t.poolOf(), "addInstance", members(t.missingVM()))).withStatus()
		}),
		ask("deleted-vm-in-pool", "Stays listed", func(t *trial) string {
			vm := t.do(t.vm())
			pool := t.do(t.pool(compute.TargetPool{Instances: []string{vm}}))
			t.do(deletion(vm))
			return either(len(read[compute.TargetPool](t, pool).Instances) > 0, "Stays listed", "Leaves the list")
		}),
		ask("pool-member-twice", noEffect, func(t *trial) string {
			return t.effectOnPool("addInstance", t.site.nodes[0])
		}),
		ask("pool-non-member", noEffect, func(t *trial) string {
			return t.effectOnPool("removeInstance", t.site.nodes[1])
		}),
		ask("group-member-twice", "Refused with 400", func(t *trial) string {
			add := action(t.group(), "addInstances", members(t.site.nodes[0].vm))
			t.do(add)
			return t.try(add).withStatus()
		}),
		ask("group-non-member", "Refused with 404", func(t *trial) string {
			return t.try(action(t.group(), "removeInstances", members(t.site.nodes[0].vm))).withStatus()
		}),
	}
}

// effectOnPool says what adding or removing a node does to a pool that has the first node.
func (t *trial) effectOnPool(verb string, n node) string {
	pool := t.poolOf(t.site.nodes[0])
	if result := t.try(action(pool, verb, members(n.vm))); !result.ok() {
		return result.withStatus()
	}
	return either(len(read[compute.TargetPool](t, pool).Instances) == 1, noEffect, "The members change")
}
