package project

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// The field masks name exactly what the functions below read.
const (
	addressFields = "name,description,address,addressType,networkTier,subnetwork,purpose,users,labels"
	ruleFields    = "name,description,IPAddress,IPProtocol,portRange,ports,target,backendService," +
		"loadBalancingScheme,networkTier,network,subnetwork,allowGlobalAccess,sourceIpRanges,labels"
	poolFields    = "name,description,sessionAffinity,healthChecks,instances"
	backendFields = "name,description,protocol,sessionAffinity,healthChecks,backends/group," +
		"loadBalancingScheme,connectionDraining,logConfig,localityLbPolicy,networkPassThroughLbTrafficPolicy"
	timingFields      = "name,description,checkIntervalSec,timeoutSec,healthyThreshold,unhealthyThreshold"
	legacyCheckFields = timingFields + ",port,requestPath"
	checkFields       = timingFields + ",type,httpHealthCheck(port,requestPath)"
	firewallFields    = "name,description,allowed,denied,sourceRanges,destinationRanges,targetTags," +
		"priority,disabled,direction,network"
	groupFields = "name,namedPorts,network"

	schemeExternal = "EXTERNAL"
	schemeInternal = "INTERNAL"
	purposeShared  = "SHARED_LOADBALANCER_VIP"
	labelKeptBy    = "holdfast-lb-kept-by"
)

// A normaliser turns API resources into the model's, filling in the defaults
// that the server may leave out. A nil result is a resource of no concern.
// Use one for each list: it keeps what the list repeats only once.
type normaliser struct {
	cfg     model.Config
	vms     map[string]model.VM
	members map[membersKey][]model.VM
}

type membersKey struct {
	count       int
	first, last model.VM
}

func newNormaliser(cfg model.Config) *normaliser {
	return &normaliser{cfg: cfg, vms: map[string]model.VM{}, members: map[membersKey][]model.VM{}}
}

// link reads an optional reference. One that is absent or of an unknown form
// is the zero Link, which equals nothing that we want.
func (n *normaliser) link(texts ...string) cloudapi.Link {
	for _, text := range texts {
		if link, err := cloudapi.ParseLink(text); err == nil {
			link.Project = cmp.Or(link.Project, n.cfg.Project)
			return link
		}
	}
	return cloudapi.Link{}
}

func (n *normaliser) inAnotherNetwork(network string) bool {
	return network != "" && n.link(network) != n.cfg.Network
}

// foreignName is for a resource of a scheme that we do not manage. It still counts
// as a user of its IP or groups, but must not pass for ours even if it has our name.
func (n *normaliser) foreignName(key model.Key) string {
	if key.Base() != "" || slices.Contains(n.cfg.SharedKeys(), key) {
		return key.Name + " (not Holdfast's)"
	}
	return key.Name
}

func (n *normaliser) memberSet(links []string) ([]model.VM, error) {
	if len(links) == 0 {
		return nil, nil
	}
	members := make([]model.VM, len(links))
	for i, text := range links {
		members[i] = n.vms[text]
		if members[i] == "" {
			link, err := cloudapi.ParseLink(text)
			if err != nil {
				return nil, fmt.Errorf("read a member: %w", err)
			}
			members[i] = model.VMIn(link.Location(), link.Name)
			n.vms[text] = members[i]
		}
	}
	slices.Sort(members)
	members = slices.Compact(members)
	key := membersKey{len(members), members[0], members[len(members)-1]}
	if !slices.Equal(n.members[key], members) {
		n.members[key] = members
	}
	return n.members[key], nil
}

func (n *normaliser) address(a *compute.Address) (model.Resource, error) {
	ip, _ := netip.ParseAddr(a.Address)
	address := model.Address{
		Name: a.Name, Owner: model.ParseOwner(a.Description), IP: ip, Internal: a.AddressType == schemeInternal,
		Family: model.FamilyOfIP(ip), KeptBy: model.Base(a.Labels[labelKeptBy]), Subnetwork: n.link(a.Subnetwork),
	}
	if address.Internal {
		address.Shareable = a.Purpose == purposeShared
	} else {
		address.Tier = cmp.Or(model.Tier(a.NetworkTier), model.Premium)
	}
	if user := n.link(a.Users...); user.Collection != "forwardingRules" {
		address.Occupant = user
	}
	if !ip.IsValid() {
		return nil, nil
	}
	return address, nil
}

func (n *normaliser) rule(r *compute.ForwardingRule) (model.Resource, error) {
	// An IPv6 rule has a range, whose first address is the one that is published.
	first, _, _ := strings.Cut(r.IPAddress, "/")
	ip, _ := netip.ParseAddr(first)
	rule := model.ForwardingRule{
		Name: r.Name, Owner: model.ParseOwner(r.Description), IP: ip, Protocol: model.ParseProtocol(r.IPProtocol),
		Listed: len(r.Ports) > 0, Target: n.link(r.Target, r.BackendService),
		Internal: strings.HasPrefix(r.LoadBalancingScheme, schemeInternal), GlobalAccess: r.AllowGlobalAccess,
		Family: model.FamilyOfIP(ip),
	}
	if len(r.Labels) > 0 {
		rule.Labels = r.Labels
	}
	if rule.Internal || ip.Is6() {
		rule.Subnetwork = n.link(r.Subnetwork)
	}
	if !rule.Internal {
		rule.Tier = cmp.Or(model.Tier(r.NetworkTier), model.Premium)
	}
	// Another network may have the same internal IPs, and a steering rule shares its parent's ports.
	if !ip.IsValid() || rule.Internal && n.inAnotherNetwork(r.Network) || len(r.SourceIpRanges) > 0 {
		return nil, nil
	}
	if scheme := cmp.Or(r.LoadBalancingScheme, schemeExternal); scheme != schemeExternal && scheme != schemeInternal {
		rule.Name = n.foreignName(rule.Key())
	}
	entries := r.Ports
	if r.PortRange != "" {
		entries = []string{r.PortRange}
	}
	var err error
	rule.Ports, err = model.ParsePorts(entries...)
	if err != nil {
		return nil, fmt.Errorf("forwarding rule %s: %w", r.Name, err)
	}
	return rule, nil
}

func affinityOf(text string) model.Affinity {
	return cmp.Or(model.Affinity(strings.ToUpper(text)), model.NoAffinity)
}

func (n *normaliser) pool(p *compute.TargetPool) (model.Resource, error) {
	pool := model.TargetPool{
		Name:     p.Name,
		Owner:    model.ParseOwner(p.Description),
		Affinity: affinityOf(p.SessionAffinity),
		Check:    n.link(p.HealthChecks...),
	}
	if pool.Key().Base() == "" {
		// Someone's own pool matters only as a user of the shared check.
		if n.cfg.KeyOf(pool.Check) != n.cfg.NodeCheck(model.KindHTTPHealthCheck) {
			return nil, nil
		}
		return pool, nil
	}
	var err error
	pool.Members, err = n.memberSet(p.Instances)
	if err != nil {
		return nil, fmt.Errorf("target pool %s: %w", p.Name, err)
	}
	return pool, nil
}

func (*normaliser) legacyCheck(c *compute.HttpHealthCheck) (model.Resource, error) {
	return withCheckDefaults(model.HealthCheck{
		Name: c.Name, Legacy: true, Description: c.Description, Type: "HTTP", Port: c.Port, Path: c.RequestPath,
		Interval:  c.CheckIntervalSec,
		Timeout:   c.TimeoutSec,
		Healthy:   c.HealthyThreshold,
		Unhealthy: c.UnhealthyThreshold,
	}), nil
}

func (*normaliser) check(c *compute.HealthCheck) (model.Resource, error) { return checkOf(c), nil }

func (*normaliser) regionalCheck(c *compute.HealthCheck) (model.Resource, error) {
	check := checkOf(c)
	check.Regional = true
	return check, nil
}

func checkOf(c *compute.HealthCheck) model.HealthCheck {
	request := cmp.Or(c.HttpHealthCheck, &compute.HTTPHealthCheck{})
	return withCheckDefaults(model.HealthCheck{
		Name: c.Name, Description: c.Description, Type: c.Type, Port: request.Port, Path: request.RequestPath,
		Interval:  c.CheckIntervalSec,
		Timeout:   c.TimeoutSec,
		Healthy:   c.HealthyThreshold,
		Unhealthy: c.UnhealthyThreshold,
	})
}

func withCheckDefaults(c model.HealthCheck) model.HealthCheck {
	c.Port, c.Path = cmp.Or(c.Port, 80), cmp.Or(c.Path, "/")
	c.Interval, c.Timeout = cmp.Or(c.Interval, 5), cmp.Or(c.Timeout, 5)
	c.Healthy, c.Unhealthy = cmp.Or(c.Healthy, 2), cmp.Or(c.Unhealthy, 2)
	return c
}

func (n *normaliser) firewall(f *compute.Firewall) (model.Resource, error) {
	key := model.Key{Kind: model.KindFirewall, Name: f.Name}
	if n.inAnotherNetwork(f.Network) || key.Base() == "" && !slices.Contains(n.cfg.SharedKeys(), key) {
		return nil, nil
	}
	firewall := model.Firewall{
		Name: f.Name, Description: f.Description, Tags: model.Set(f.TargetTags),
		Priority: f.Priority, Disabled: f.Disabled, Egress: f.Direction == "EGRESS",
		Sources: prefixes(f.SourceRanges), Destinations: prefixes(f.DestinationRanges),
	}
	var failure error
	add := func(traffic model.Traffic, protocol string, entries []string) model.Traffic {
		ports, err := model.ParsePorts(entries...)
		if err != nil {
			failure = fmt.Errorf("firewall %s: %w", f.Name, err)
		}
		return traffic.Union(model.Traffic{model.ParseProtocol(protocol): ports})
	}
	for _, allowed := range f.Allowed {
		firewall.Allowed = add(firewall.Allowed, allowed.IPProtocol, allowed.Ports)
	}
	for _, denied := range f.Denied {
		firewall.Denied = add(firewall.Denied, denied.IPProtocol, denied.Ports)
	}
	return firewall, failure
}

// prefixes reads ranges and bare IPs. Anything else becomes the invalid
// prefix, which differs from whatever is wanted.
func prefixes(entries []string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(entries))
	for i, entry := range entries {
		if ip, err := netip.ParseAddr(entry); err == nil {
			parsed[i] = netip.PrefixFrom(ip, ip.BitLen())
		} else if prefix, err := netip.ParsePrefix(entry); err == nil {
			parsed[i] = prefix.Masked()
		}
	}
	return model.PrefixSet(parsed)
}

func (n *normaliser) group(zone string, g *compute.InstanceGroup) model.Resource {
	if !n.cfg.IsClusterGroup(g.Name) || n.inAnotherNetwork(g.Network) {
		return nil
	}
	return model.InstanceGroup{Zone: zone, Name: g.Name, NamedPorts: len(g.NamedPorts) > 0}
}
