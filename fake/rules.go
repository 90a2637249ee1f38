package fake

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

const (
	tcp         = "TCP"
	udp         = "UDP"
	l3Default   = "L3_DEFAULT"
	unspecified = "UNSPECIFIED"

	maxRulePorts = 5

	fieldTarget  = "resource.target"
	fieldService = "resource.backendService"
	fieldPorts   = "resource.ports"
)

type scopedRules struct {
	ForwardingRules []*compute.ForwardingRule `json:"forwardingRules"`
	Warning         *scopeWarning             `json:"warning"`
}

func (c *Cloud) serveRules() *kind[compute.ForwardingRule] {
	k := &kind[compute.ForwardingRule]{
		cloud: c, scopeKind: regional, collection: forwardingRules, noun: "forwardingRule", quota: QuotaForwardingRules,
		table: func(w *world) *table[compute.ForwardingRule] { return &w.rules },
		header: func(r *compute.ForwardingRule) header {
			return header{&r.Id, &r.Kind, &r.Name, &r.Description, &r.SelfLink, &r.CreationTimestamp, &r.Region}
		},
		admit:  c.admitRule,
		stored: c.ruleStored,
	}
	k.serveLifecycle()
	k.servePatch()
	serveAction(k, "setTarget", c.setTarget)
	serveAction(k, "setLabels", c.setRuleLabels)
	serveAggregatedList(k, func(rules []*compute.ForwardingRule, warning *scopeWarning) scopedRules {
		return scopedRules{rules, warning}
	})
	return k
}

// targetOf returns the pool or backend service that a rule points at.
func targetOf(rule *compute.ForwardingRule) ref {
	return refOf(cmp.Or(rule.Target, rule.BackendService))
}

func protocolOf(rule *compute.ForwardingRule) string {
	return cmp.Or(rule.IPProtocol, tcp)
}

// ruleFor returns a rule that points at a pool or backend service, or "".
func (c *Cloud) ruleFor(target ref) ref {
	return c.live.rules.find(func(rule *compute.ForwardingRule) bool { return targetOf(rule) == target })
}

func (c *Cloud) ruleStored(at ref, old, next *compute.ForwardingRule) {
	if old != nil {
		c.refreshAddress(ipOfRule(old))
	}
	if next == nil {
		return
	}
	ip, target := ipOfRule(next), targetOf(next)
	c.ips.spend(ip, c.live.ruleSpace(next))
	c.refreshAddress(ip)
	probedAlready := c.opts.ProbeIdlePools || (old != nil && targetOf(old) == target) ||
		slices.ContainsFunc(c.live.rules.byIP[ip], func(other ref) bool {
			return other != at && targetOf(c.live.rules.get(other)) == target
		})
	if !probedAlready {
		c.probes.restart(target, ref(ip.String()))
	}
}

func (c *Cloud) admitRule(p proposal[compute.ForwardingRule]) error {
	rule := p.next
	if rule.AllowGlobalAccess && rule.LoadBalancingScheme != internal {
		return errInvalid("resource.allowGlobalAccess", true, "Global access is only for internal forwarding rules.")
	}
	if p.old != nil {
		return c.admitRulePatch(p)
	}
	rule.IPProtocol = protocolOf(rule)
	rule.LoadBalancingScheme = cmp.Or(rule.LoadBalancingScheme, external)
	rule.NetworkTier = cmp.Or(rule.NetworkTier, c.opts.DefaultTier)
	rule.Labels, rule.LabelFingerprint, rule.Fingerprint = nil, emptyFingerprint, c.newFingerprint()
	if len(rule.SourceIpRanges) > 0 {
		return errNotModelled("resource.sourceIpRanges", rule.SourceIpRanges)
	}
	if err := cmp.Or(
		checkEnum("resource.IPProtocol", rule.IPProtocol, tcp, udp, l3Default),
		checkEnum("resource.loadBalancingScheme", rule.LoadBalancingScheme, external, internal),
		checkEnum(fieldTier, rule.NetworkTier, premiumTier, standardTier),
		checkEnum(fieldVersion, rule.IpVersion, "", ipv4Version, ipv6Version),
		admitRulePorts(rule),
		c.admitRuleTarget(p.at, rule),
	); err != nil {
		return err
	}
	shuffle(c, rule.Ports)
	switch {
	case rule.IpVersion == ipv6Version:
		return c.admitIPv6Rule(p.at, rule)
	case rule.LoadBalancingScheme == internal:
		return c.admitInternalIP(p.at, rule)
	}
	return c.admitExternalIP(p.at, rule)
}

func (c *Cloud) admitRulePatch(p proposal[compute.ForwardingRule]) error {
	if p.next.Fingerprint != "" && p.next.Fingerprint != p.old.Fingerprint {
		return errFingerprint()
	}
	// A loaded rule may lack the fields that the server stamps on each write.
	mutable := []string{"allowGlobalAccess", "fingerprint", "kind", "region", "selfLink"}
	for _, field := range schema.Differences(p.old, p.next) {
		if !slices.Contains(mutable, field) {
			return errImmutable(field)
		}
	}
	p.next.Fingerprint = c.newFingerprint()
	return nil
}

func admitRulePorts(rule *compute.ForwardingRule) error {
	if err := checkPortForm(rule); err != nil {
		return err
	}
	for i, port := range rule.Ports {
		s, ok := parseSpan(port)
		if !ok || s.low == 0 || strings.Contains(port, "-") || slices.Contains(rule.Ports[:i], port) {
			return errInvalid(fieldPorts, port, "Must be a single port between 1 and 65535, listed once.")
		}
	}
	if len(rule.Ports) > 0 || rule.AllPorts {
		return checkCount(fieldPorts, rule.Ports, maxRulePorts)
	}
	s, ok := parseSpan(cmp.Or(rule.PortRange, everyPort().String()))
	if !ok || s.low == 0 {
		return errInvalid("resource.portRange", rule.PortRange,
			"Must be a port or a range of ports between 1 and 65535.")
	}
	rule.PortRange = s.String()
	return nil
}

// checkPortForm checks which of ports, portRange and allPorts a rule uses.
func checkPortForm(rule *compute.ForwardingRule) error {
	listed, ranged := len(rule.Ports) > 0, rule.PortRange != ""
	switch {
	case (listed && ranged) || (rule.AllPorts && (listed || ranged)):
		return errInvalid(fieldPorts, rule.Ports, "Only one of ports, portRange and allPorts may be set.")
	case rule.IPProtocol == l3Default && !rule.AllPorts:
		return errInvalid("resource.allPorts", false, "An L3_DEFAULT rule needs allPorts.")
	case rule.LoadBalancingScheme == internal && !listed && !rule.AllPorts:
		return errInvalid("resource.portRange", rule.PortRange, "An internal forwarding rule needs ports or allPorts.")
	case rule.Target != "" && (listed || rule.AllPorts):
		return errInvalid(fieldPorts, rule.Ports, "A forwarding rule with a target pool takes only portRange.")
	}
	return nil
}

func (c *Cloud) admitRuleTarget(at ref, rule *compute.ForwardingRule) error {
	switch {
	case rule.Target == "" && rule.BackendService == "":
		return errInvalid(fieldTarget, "", "No target or backend service specified for forwarding rule.")
	case rule.Target != "" && rule.BackendService != "":
		return errInvalid(fieldTarget, rule.Target, "Exactly one of target and backendService must be set.")
	case rule.Target != "" && rule.LoadBalancingScheme == internal:
		return errInvalid(fieldTarget, rule.Target, "An internal forwarding rule needs a backend service.")
	case rule.Target != "" && rule.IpVersion == ipv6Version:
		return errInvalid(fieldTarget, rule.Target, "An IPv6 forwarding rule needs a backend service.")
	case rule.Target != "":
		_, err := c.kinds.pools.follow(at, fieldTarget, &rule.Target)
		return err
	}
	service, err := c.kinds.services.follow(at, fieldService, &rule.BackendService)
	if err != nil {
		return err
	}
	if cmp.Or(service.LoadBalancingScheme, external) != cmp.Or(rule.LoadBalancingScheme, external) {
		return errInvalid(fieldService, rule.BackendService,
			"The load balancing scheme of the backend service must match the forwarding rule's.")
	}
	if !carries(service, rule) {
		return errInvalid("IPProtocol", protocolOf(rule),
			"invalid backend service protocol "+service.Protocol+" for forwarding rule with protocol "+protocolOf(rule))
	}
	return nil
}

func carries(service *compute.BackendService, rule *compute.ForwardingRule) bool {
	return service.Protocol == unspecified || service.Protocol == protocolOf(rule)
}

func (c *Cloud) setTarget(at ref, rule *compute.ForwardingRule, body *compute.TargetReference) (func(), error) {
	if rule.BackendService != "" && !c.opts.AllowSetTargetFromService {
		return nil, errInvalid("target", body.Target,
			"The target of a forwarding rule with a backend service cannot be changed.")
	}
	leavesService := rule.BackendService != ""
	rule.Target, rule.BackendService, rule.Fingerprint = body.Target, "", c.newFingerprint()
	if refOf(body.Target).collection() == backendServices {
		rule.Target, rule.BackendService = "", body.Target
	}
	if err := c.admitRuleTarget(at, rule); err != nil {
		return nil, err
	}
	commit := func() { c.kinds.rules.set(at, rule) }
	if leavesService && rule.Target != "" {
		return commit, cmp.Or(checkPortForm(rule), c.checkL3DefaultBesidePool(ipOfRule(rule), rule))
	}
	return commit, nil
}
