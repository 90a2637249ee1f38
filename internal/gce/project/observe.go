package project

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
)

// Observe returns the planner's input from the view as it stands.
func (s *Session) Observe(ctx context.Context) (planner.Input, error) {
	p := s.project
	in := planner.Input{Config: p.cfg, Spec: s.spec}
	_, err := p.vms.Zones(ctx)
	if err == nil && (!s.spec.Absent || len(s.namesakes()) > 0) {
		in.Nodes, err = p.NodeSet(ctx)
	}
	if err != nil {
		return in, err
	}
	failing, groupsErr := s.completeEndpointGroups(ctx)
	s.version = p.shared.version()
	in.Observed = s.cached()
	in.Observed.Unreadable = model.Set(in.Observed.Unreadable, failing)
	in.Spec = s.spec.WithBackend(p.cfg, in.Observed.Resources)
	if groupsErr != nil {
		return in, groupsErr
	}
	in.Endpoints, err = s.Endpoints(ctx)
	if err == nil {
		in.Observed.SubnetRange, err = s.subnetRange(ctx, in)
	}
	if err == nil {
		in.Observed.IPv6Subnet, err = s.ipv6Subnet(ctx, in)
	}
	return in, err
}

func (s *Session) cached() model.Observed {
	p := s.project
	observed := model.Observed{
		Resources: p.store.find(term{base: s.spec.Base}, term{kind: model.KindInstanceGroup}), Namesakes: s.namesakes(),
		Users: map[model.Key][]model.Key{}, Peers: map[netip.Addr][]model.Peer{}, Abandoned: map[model.Key]bool{},
		DeniedTags: p.store.denied(), Healthy: s.healthy, Rejected: p.rejected.since(s.began),
		Unreadable: p.unreadableZones(), Busy: p.groups.busy(), MoveRefused: p.moveRefused(s.spec.Base),
	}
	for _, zone := range observed.Unreadable {
		if p.groupList(zone).Loaded().IsZero() {
			observed.NeverRead = append(observed.NeverRead, zone)
		}
	}
	for _, key := range p.InheritedGroups() {
		observed.Busy[key] = true
	}
	listed := !p.resources.Loaded().IsZero()
	for _, key := range append(p.cfg.SharedKeys(), ofKind(observed.Resources.Keys(), model.KindInstanceGroup)...) {
		if resource := p.store.get(key); resource != nil {
			observed.Resources[key] = resource
		}
		// Claims first: a Service gives them up only after it has become a user.
		// The controller for Services without a class may be about to use any of these.
		if p.shared.held(key, s.spec.Base) || !listed || p.cfg.Services.SkipClassless {
			observed.Users[key] = []model.Key{{}}
		} else {
			observed.Users[key] = p.store.users(key, s.spec.Base)
		}
	}
	for _, base := range observed.Namesakes {
		maps.Copy(observed.Resources, p.store.find(term{base: base}))
	}
	observed.EmptyFor = p.store.emptyFor(observed.Resources)
	s.observeDrains(&observed)
	for _, ip := range s.ips() {
		maps.Copy(observed.Resources, p.store.find(term{ip: ip}))
		observed.Peers[ip] = s.PeersOn(ip)
	}
	for _, address := range model.All(observed.Resources, s.mayRelease) {
		observed.Abandoned[address.Key()] = true
	}
	if _, hidden := p.manual.visibility(); hidden && s.spec.Absent {
		observed.Resources.Add(possibleFirewalls(s.spec.Base, s.Own())...)
	}
	return observed
}

// namesakes returns the other Bases whose resources name this Service. Of two
// Services with one name, only the one that exists now may dispose of the other's.
func (s *Session) namesakes() []model.Base {
	p, owner := s.project, s.spec.Owner
	if current := p.cluster.Service(owner.Service); current == nil || current.UID != owner.UID {
		return nil
	}
	var bases []model.Base
	for key := range p.store.find(term{service: owner.Service}) {
		if base := key.Base(); base != "" && base != s.spec.Base {
			bases = append(bases, base)
		}
	}
	return model.Set(bases)
}

// ips returns the IPs that the Service or a namesake has, and the one that it asks for.
func (s *Session) ips() []netip.Addr {
	ips := s.spec.IPs()
	for _, key := range s.namedAddresses() {
		ips = append(ips, model.IPOf(s.project.store.get(key)))
	}
	for _, base := range append(s.namesakes(), s.spec.Base) {
		for _, resource := range s.project.store.find(term{base: base}) {
			ips = append(ips, model.IPOf(resource))
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(ips), func(ip netip.Addr) bool { return !ip.IsValid() })
}

func (s *Session) namedAddresses() []model.Key {
	var keys []model.Key
	for _, name := range s.spec.AddressNames {
		// Anything else names no address, and must stay out of a filter.
		if len(validation.IsDNS1035Label(name)) == 0 {
			keys = append(keys, model.Key{Kind: model.KindAddress, Name: name})
		}
	}
	return keys
}

// PeersOn returns the other Services for which an IP must stay reserved.
func (s *Session) PeersOn(ip netip.Addr) []model.Peer {
	p := s.project
	var peers []model.Peer
	// While a change of type is refused, the IP's rules are not of the type that the Service asks for.
	internal := s.spec.IsInternal()
	for _, rule := range model.All(p.store.find(term{ip: ip}), func(model.ForwardingRule) bool { return true }) {
		internal = rule.Internal
	}
	for _, service := range p.cluster.ServicesOn(ip) {
		if service.UID == s.spec.Owner.UID || !planner.KeepsIPs(service) {
			continue
		}
		peer := model.Peer{Base: model.BaseOf(service.UID)}
		spec, err := planner.Parse(p.cfg, service)
		family := model.FamilyOfIP(ip)
		fits := err == nil && spec.IsInternal() == internal && spec.Has(family) &&
			cmp.Or(spec.For(family).Requested, ip) == ip
		if fits && planner.Paused(p.cfg, service.Annotations) == nil {
			peer.Traffic, peer.NeverInterrupts = spec.Traffic, spec.Interruptions == planner.Never
		}
		peers = append(peers, peer)
	}
	// A Service that is restored from a backup may yet claim its predecessor's IP.
	successor := p.cluster.Service(s.spec.Owner.Service)
	if successor != nil && successor.UID != s.spec.Owner.UID && planner.KeepsIPs(successor) {
		peers = append(peers, model.Peer{Base: model.BaseOf(successor.UID), Successor: true})
	}
	return peers
}

// mayRelease reports whether an address was reserved for a Service that is gone.
// If another Service now has that name, only that one may release it.
func (s *Session) mayRelease(address model.Address) bool {
	p := s.project
	if !reservedByCluster(p.cfg, address) || address.KeptBy != "" {
		return false
	}
	owner := p.cluster.Service(address.Owner.Service)
	if owner != nil && owner.UID == address.Owner.UID {
		// A Service that is leaving releases its own, and then this would be a second try.
		return !planner.KeepsIPs(owner) && planner.OwnershipOf(p.cfg, owner, nil) != planner.Leaving
	}
	return owner == nil || !planner.KeepsIPs(owner) || owner.UID == s.spec.Owner.UID
}

// Abandoned returns the reservations that no rule is on, whose Service is gone, and whose IP no Service names.
// No event says when the last of those has ceased, so the queue looks now and then.
func (p *Project) Abandoned() []model.Address {
	s := p.Begin(planner.Spec{})
	return slices.DeleteFunc(p.store.idleAddresses(), func(address model.Address) bool {
		return address.Occupied() || !s.mayRelease(address) || len(s.PeersOn(address.IP)) > 0
	})
}

// Get returns a resource as the view holds it, or nil.
func (p *Project) Get(key model.Key) model.Resource { return p.store.get(key) }
