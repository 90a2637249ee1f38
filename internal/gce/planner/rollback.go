package planner

import (
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// Obstacle is something that the upstream provider would rebuild or trip over.
type Obstacle struct {
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
	// Outage says that the Service would stay down, rather than have a gap.
	Outage bool `json:"outage"`
	// Later says that the remedy comes after the swap, and need not hold it up.
	Later bool `json:"later"`
}

// Rollback returns what stands between a Service and the upstream provider.
func Rollback(in Input) []Obstacle {
	// Upstream ignores the annotation that names an address.
	in.Spec.Interruptions, in.Spec.AddressNames, in.Config.RollbackSafe = Allowed, nil, false
	in = in.withChosenBackend()
	if obstacles := in.backendObstacles(); len(obstacles) > 0 {
		return obstacles
	}
	in.Spec.Families = []model.Family{model.IPv4}
	rules := in.ownRules()
	if len(rules) == 0 {
		return in.missingRule()
	}
	if len(in.Spec.Traffic) > 1 {
		return []Obstacle{{
			Problem: "it has TCP and UDP ports, which upstream refuses",
			Remedy:  "split it into two Services on an address of your own; unless it is on one, that changes its IP",
		}}
	}
	families, err := resolve(in)
	if err != nil {
		return []Obstacle{
			{Problem: "it cannot be served as it is written: " + err.Error(), Remedy: "correct the Service"},
		}
	}
	c := families[0]
	return slices.Concat(c.ruleObstacles(rules), c.poolObstacles(), c.addressObstacles())
}

func (in Input) backendObstacles() []Obstacle {
	own := model.All(in.live().Of(in.Spec.Base), model.ShowsEndpointGroups)
	switch {
	case len(own) == 0 && !in.Spec.UsesEndpointGroups():
		return nil
	case !in.Spec.UsesEndpointGroups():
		return []Obstacle{{
			Problem: "its move to backend classic is unfinished, and upstream neither finishes nor cleans up after it",
			Remedy:  "wait until the Service is in sync", Outage: in.changesBackend(),
		}}
	}
	remedy := fmt.Sprintf(
		"set annotation %s to %s and wait until the Service is in sync; traffic may stop for a moment",
		annotationBackend, model.Classic)
	if in.Spec.Has(model.IPv6) {
		remedy = "take IPv6 out of spec.ipFamilies, " + remedy
	}
	return []Obstacle{
		{
			Problem: "it is on endpoint groups, which upstream leaves without new nodes, " +
				"or replaces with a second balancer",
			Remedy: remedy,
			Outage: len(own) > 0,
		},
	}
}

// missingRule tells a balancer that is between two rules from one that was never begun.
func (in Input) missingRule() []Obstacle {
	if len(in.live().Of(in.Spec.Base)) == 0 && !in.Spec.Published.IsValid() {
		return nil
	}
	return []Obstacle{{
		Problem: "it has no forwarding rule, so it is down until a controller makes one",
		Remedy:  "resume the Service if it is paused, and wait until it is in sync",
	}}
}

func (c choices) ruleObstacles(rules []model.ForwardingRule) []Obstacle {
	restore := fmt.Sprintf(
		"set annotation %s to %s and wait until the Service is in sync; traffic stops while the rule is replaced",
		annotationInterruptions, Allowed)
	switch first := rules[0]; {
	case slices.ContainsFunc(rules, func(rule model.ForwardingRule) bool { return rule.IP != c.front.ip }):
		return []Obstacle{{
			Problem: "an edit that changes its IP is waiting, and upstream would apply it",
			Remedy:  "undo the edit, or let it finish",
		}}
	case len(c.front.rules.add) > 1 || len(c.front.rules.keep) > 1:
		return []Obstacle{{
			Problem: "another Service has ports between its own, so upstream cannot create the one rule that it wants",
			Remedy:  "move one of the Services to another IP", Outage: true,
		}}
	case len(rules) > 1:
		return []Obstacle{{
			Problem: fmt.Sprintf(
				"it has the further rule %s: upstream deletes the first rule, and then cannot create its own",
				rules[1].Name),
			Remedy: restore, Outage: true,
		}}
	case first.Name != string(c.Spec.Base):
		return []Obstacle{
			{
				Problem: fmt.Sprintf("its rule is named %s, so upstream does not see it and builds another",
					first.Name),
				Remedy: restore,
			},
		}
	case len(c.front.rules.dropped()) > 0:
		why := c.objectionTo(first)
		if why == "" {
			why = fmt.Sprintf("it forwards ports %s, not exactly those for %s", first.Ports, c.Spec.Traffic)
		}
		return []Obstacle{{Problem: fmt.Sprintf("upstream recreates rule %s: %s", first.Name, why), Remedy: restore}}
	default:
		return nil
	}
}

func (c choices) poolObstacles() []Obstacle {
	pool, exists := model.Find[model.TargetPool](c.live(), c.Spec.Base.Key(model.KindTargetPool))
	ownCheck := c.live().Has(c.Spec.Base.Key(model.KindHTTPHealthCheck))
	if c.Spec.IsInternal() ||
		exists && pool.Affinity == c.Spec.Affinity && ownCheck == c.Spec.Local &&
			!c.live().Has(c.Spec.Base.SwapPool()) {
		return nil
	}
	return []Obstacle{{
		Problem: "a change of affinity or traffic policy is unfinished, so upstream recreates the pool and the rule, " +
			"or misses the temporary pool",
		Remedy: "wait until the Service is in sync",
	}}
}

func (c choices) addressObstacles() []Obstacle {
	address, reserved := c.addressOn(c.front.ip)
	switch {
	case !reserved || !c.owns(address):
		return nil
	case c.othersNeed(address.IP):
		return []Obstacle{{
			Problem: fmt.Sprintf("other Services share its reservation %s, which upstream releases", address.Name),
			Remedy:  "move the Services to an address of your own, which changes their IP",
		}}
	case address.KeptBy != "" && address.Name == string(c.Spec.Base):
		return []Obstacle{{
			Problem: fmt.Sprintf("its reservation %s is to be kept, and upstream releases it", address.Name),
			Remedy:  "after the swap, reserve its IP again under a name of your own", Later: true,
		}}
	case address.Name != string(c.Spec.Base):
		return []Obstacle{{
			Problem: fmt.Sprintf("upstream never releases its reservation %s", address.Name),
			Remedy:  "delete that address after the Service", Later: true,
		}}
	default:
		return nil
	}
}
