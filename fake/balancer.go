package fake

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
)

// maxInternalBackends is how many VMs an internal balancer uses; others get no traffic.
const maxInternalBackends = 250

var errNoRule = errors.New("no forwarding rule covers it")

// Flow is traffic from a client to a load balancer.
type Flow struct {
	// Source is the client's address, and IP the balancer's. Both are IPv4, or both IPv6.
	Source, IP netip.Addr
	// Protocol is "TCP" or "UDP".
	Protocol string
	// Port is the port on the balancer.
	Port uint16
}

func (f Flow) describe() string {
	return fmt.Sprintf("%s from %s to %s", f.Protocol, f.Source, netip.AddrPortFrom(f.IP, f.Port))
}

func (f Flow) checkFamily() error {
	if f.Source.IsValid() && f.IP.IsValid() && f.Source.Unmap().Is6() != f.IP.Is6() {
		return errors.New("the client and the balancer are of different IP families")
	}
	return nil
}

// Route returns the sorted names of the VMs that a new connection may be sent
// to, or an error that says why it would not be served. It is also an error if
// any one of those VMs would drop it at its firewall. Session affinity does not
// narrow the result. Route uses no sockets.
func (c *Cloud) Route(flow Flow) ([]string, error) {
	backends, err := c.route(flow)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flow.describe(), err)
	}
	names := make([]string, len(backends))
	for i, b := range backends {
		names[i] = b.vm.name()
	}
	slices.Sort(names)
	return names, nil
}

// Shares is Route with the fraction of new connections that each VM gets. They add up to 1.
func (c *Cloud) Shares(flow Flow) (map[string]float64, error) {
	backends, err := c.route(flow)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flow.describe(), err)
	}
	var total float64
	for _, b := range backends {
		total += b.share()
	}
	shares := make(map[string]float64, len(backends))
	for _, b := range backends {
		shares[b.vm.name()] += b.share() / total
	}
	return shares, nil
}

func (c *Cloud) route(flow Flow) ([]backend, error) {
	if err := flow.checkFamily(); err != nil {
		return nil, err
	}
	d, err := c.decide(flow)
	if err != nil {
		return nil, err
	}
	for _, b := range d.backends {
		if err := d.checkAdmitted(b); err != nil {
			return nil, err
		}
	}
	return d.backends, nil
}

// A membership is a VM's place in a target. group is "" in a pool.
type membership struct{ group, vm ref }

// A target is a pool or a backend service, reduced to what balancing needs.
type target struct {
	at       ref
	id       uint64
	check    ref
	affinity string
	internal bool
	groups   []ref
	members  []membership

	weighted      bool
	zonalAffinity zonalAffinity
	idleTimeout   time.Duration // 0 for a pool
}

func firstRef(links []string) ref {
	if len(links) == 0 {
		return ""
	}
	return refOf(links[0])
}

// target returns nil if there is no such pool or backend service.
func (w *world) target(at ref) *target {
	if pool := w.pools.get(at); pool != nil {
		t := &target{at: at, id: pool.Id, check: firstRef(pool.HealthChecks), affinity: pool.SessionAffinity}
		t.addMembers("", pool.Instances)
		return t
	}
	service := w.services.get(at)
	if service == nil {
		return nil
	}
	t := &target{
		at: at, id: service.Id, check: firstRef(service.HealthChecks), affinity: service.SessionAffinity,
		internal: service.LoadBalancingScheme == internal, groups: groupsOf(service),
		weighted: isWeighted(service), zonalAffinity: zonalAffinityOf(service),
		idleTimeout: time.Duration(idleSeconds(service)) * time.Second,
	}
	for _, group := range t.groups {
		t.addMembers(group, w.members[group])
		t.addEndpoints(w, group)
	}
	return t
}

// reachableTarget returns a target as traffic meets it in the lagging world.
func (c *Cloud) reachableTarget(lagging *world, at ref) *target {
	t := lagging.target(at)
	if t == nil || !c.opts.RemovalsAtOnce {
		return t
	}
	live := c.live.target(at)
	if live == nil || live.id != t.id {
		return nil
	}
	t.members = slices.DeleteFunc(t.members, func(m membership) bool { return !slices.Contains(live.members, m) })
	return t
}

func (t *target) addMembers(group ref, links []string) {
	t.members = slices.Grow(t.members, len(links))
	for _, link := range links {
		t.members = append(t.members, membership{group: group, vm: refOf(link)})
	}
}

func (t *target) addEndpoints(w *world, group ref) {
	for _, e := range w.endpoints[group] {
		if !w.isStale(group, e) {
			t.members = append(t.members, membership{group: group, vm: instanceOf(group, e)})
		}
	}
}

// pinsClients reports whether a session affinity hashes less than the 5-tuple.
func pinsClients(affinity string) bool {
	return strings.HasPrefix(affinity, "CLIENT_IP") && affinity != "CLIENT_IP_PORT_PROTO"
}

// tracks reports whether a balancer remembers the flows of a protocol. Only those can drain.
func (t *target) tracks(protocol string) bool {
	return protocol == tcp || t.internal || cmp.Or(t.affinity, noAffinity) != noAffinity
}

// matchRule returns the rule that takes a flow. A TCP or UDP rule beats an L3_DEFAULT one.
func (w *world) matchRule(flow Flow, network ref) *compute.ForwardingRule {
	var fallback *compute.ForwardingRule
	for _, at := range w.rulesReached(rangeStart(flow.IP), network) {
		rule := w.rules.get(at)
		if protocolOf(rule) == flow.Protocol && portsOf(rule).contains(flow.Port) {
			return rule
		}
		if rule.IPProtocol == l3Default {
			fallback = rule
		}
	}
	return fallback
}

// A decision is where a balancer may send a new flow.
type decision struct {
	rule       *compute.ForwardingRule
	target     *target
	backends   []backend
	firewalls  chain
	clientZone ref // "" if the client is no VM
}

type backend struct {
	membership

	instance *compute.Instance
	healthy  bool
	weight   int
}

func (c *Cloud) decide(flow Flow) (*decision, error) {
	d, round, err := c.survey(flow)
	if err != nil {
		return nil, err
	}
	for i, b := range d.backends {
		d.backends[i].healthy = round.isHealthy(b.vm)
	}
	if d.target.weighted {
		round.weigh(d.backends)
	}
	d.backends = preferZone(d.target.zonalAffinity, d.clientZone, d.backends, eligible(d.backends))
	if d.target.internal && len(d.backends) > maxInternalBackends {
		slices.SortFunc(d.backends, func(a, b backend) int { return cmp.Compare(a.vm.name(), b.vm.name()) })
		d.backends = d.backends[:maxInternalBackends]
	}
	return d, nil
}

// survey is the part of decide that needs the lock. It lists every running member.
func (c *Cloud) survey(flow Flow) (*decision, probeRound, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.traffic.current()
	rule := w.matchRule(flow, c.networkRef())
	if rule == nil {
		return nil, probeRound{}, errNoRule
	}
	at := targetOf(rule)
	d := &decision{rule: rule, target: c.reachableTarget(w, at), firewalls: w.chainFor(flow)}
	if d.target == nil {
		return nil, probeRound{}, fmt.Errorf("forwarding rule %s points at %q, which does not exist", rule.Name, at)
	}
	listed := map[ref]bool{} // A VM may be in several of a service's endpoint groups.
	for _, m := range d.target.members {
		if vm := c.live.instances.get(m.vm); isRunning(vm) && !listed[m.vm] {
			listed[m.vm] = true
			d.backends = append(d.backends, backend{membership: m, instance: vm, weight: 1})
		}
	}
	if len(d.backends) == 0 {
		return nil, probeRound{}, fmt.Errorf("%s is empty: it has no running member", at)
	}
	if client := w.instanceWithIP(flow.Source); client != nil {
		d.clientZone = refOf(client.SelfLink).scope()
	}
	return d, c.probe(d.target, ipOfRule(rule)), nil
}

func (d *decision) checkAdmitted(b backend) error {
	switch f := d.firewalls.decisive(b.instance); {
	case !hasFamilyOf(b.instance, ipOfRule(d.rule)):
		return fmt.Errorf("%s has no IPv6 address", b.vm.name())
	case f == nil:
		return fmt.Errorf("no firewall admits it on %s", b.vm.name())
	case f.deny:
		return fmt.Errorf("firewall %s denies it on %s", f.Name, b.vm.name())
	}
	return nil
}
