package reconcile

import (
	"net/netip"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// IP returns the first of the IPs, or the invalid one.
func (o Outcome) IP() netip.Addr {
	if len(o.IPs) == 0 {
		return netip.Addr{}
	}
	return o.IPs[0]
}

func (s *syncer) outcome() Outcome {
	outcome := Outcome{
		Manual: s.manual, Nodes: s.input.Version(), More: s.more, RetryAfter: s.result.RetryAfter, Tasks: s.tasks,
		Settling: s.settling,
	}
	deletes := func(step Step) bool { return step.Verb == loadbalancer.Delete }
	outcome.OnlyRepairs = s.safeParts && !slices.ContainsFunc(s.result.Steps, deletes)
	if s.result.NoMembers {
		outcome.NoMembers = loadbalancer.Noticef(loadbalancer.ReasonNodesLeftOut,
			"The balancer has no member, because no node is eligible: add one that is not excluded from load balancers")
	}
	for _, notice := range s.result.Notices {
		if s.result.NoMembers && notice.Reason == loadbalancer.ReasonNodesLeftOut {
			outcome.NoMembers = notice
		}
	}
	own := s.session.Own()
	if len(model.All(own, func(model.ForwardingRule) bool { return true })) > 0 {
		outcome.Serves = true
		for _, family := range model.Families() {
			s.addFrontEnd(&outcome, own, family)
		}
	}
	return outcome
}

func (s *syncer) addFrontEnd(outcome *Outcome, own model.Resources, family model.Family) {
	rules := model.All(own, func(rule model.ForwardingRule) bool { return rule.Family == family })
	if len(rules) == 0 {
		// An IP stays published while its rule is being replaced.
		published := s.spec.For(family).Published
		hadIt := family == model.IPv4 || s.project.HasEndpointGroups(s.spec.Base)
		if s.spec.Has(family) && published.IsValid() && hadIt {
			outcome.IPs = append(outcome.IPs, published)
		}
		return
	}
	// During a move there are rules on two IPs, and the firewall shows which of them serves.
	firewall, guarded := model.Find[model.Firewall](own, s.spec.Base.Stem(family).TrafficFirewall())
	at := slices.IndexFunc(rules, func(rule model.ForwardingRule) bool { return rule.IP == model.IPOf(firewall) })
	rule := rules[max(at, 0)]
	outcome.IPs = append(outcome.IPs, rule.IP)
	outcome.Serves = outcome.Serves && (guarded && at >= 0 || s.cfg.UnmanagedFirewalls)
	switch {
	case outcome.TargetPool+outcome.BackendService != "":
	case rule.Internal || s.cfg.KeyOf(rule.Target) == s.spec.Base.ExternalBackend():
		outcome.BackendService = rule.Target.Name
	case rule.Target.Collection == "targetPools":
		outcome.TargetPool = rule.Target.Name
	}
}
