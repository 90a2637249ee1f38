package fake

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

// A world is every resource at one moment. A stored value is never modified,
// only replaced, so it can be shared between worlds and read without a lock.
type world struct {
	addresses   table[compute.Address]
	rules       table[compute.ForwardingRule]
	pools       table[compute.TargetPool]
	firewalls   table[compute.Firewall]
	httpChecks  table[compute.HttpHealthCheck]
	checks      table[compute.HealthCheck]
	services    table[compute.BackendService]
	groups      table[compute.InstanceGroup]
	instances   table[compute.Instance]
	routes      table[compute.Route]
	networks    table[compute.Network]
	subnetworks table[compute.Subnetwork]
	regions     table[compute.Region]
	zones       table[compute.Zone]

	endpointGroups table[compute.NetworkEndpointGroup]
	endpoints      map[ref][]*compute.NetworkEndpoint // by group
	ipv6Instances  table[compute.Instance]            // the instances again, indexed by their other IP

	members     map[ref][]string      // instance links, by group
	filters     map[ref]*packetFilter // the firewalls, parsed
	probeAnswer func(instance string, port int) bool
	probeWeight func(instance string, port int) (int, bool)
	denied      map[string][]string // IAM permissions, by project
}

func newWorld() *world {
	w := &world{
		members:   map[ref][]string{},
		endpoints: map[ref][]*compute.NetworkEndpoint{},
		filters:   map[ref]*packetFilter{},
	}
	w.addresses.ipOf = func(a *compute.Address) netip.Addr { return parseIP(a.Address) }
	w.rules.ipOf = ipOfRule
	w.ipv6Instances.ipOf = ipv6Of
	w.instances.ipOf = func(vm *compute.Instance) netip.Addr { return parseIP(primaryNIC(vm).NetworkIP) }
	return w
}

// parseIP returns the zero Addr for anything that is not an IP.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip
}

// instanceWithIP returns a VM that has an IP of either family, or nil.
func (w *world) instanceWithIP(ip netip.Addr) *compute.Instance {
	if ip.Is6() {
		return w.ipv6Instances.withIP(rangeStart(ip))
	}
	return w.instances.withIP(ip)
}

// A table holds the resources of one kind, ordered by path.
type table[T any] struct {
	rows  map[ref]*T
	order []ref
	ipOf  func(*T) netip.Addr // nil for kinds without an IP
	byIP  map[netip.Addr][]ref
}

func (t *table[T]) get(at ref) *T { return t.rows[at] }

// set stores a resource, or removes it if row is nil.
func (t *table[T]) set(at ref, row *T) {
	if t.rows == nil {
		t.rows, t.byIP = map[ref]*T{}, map[netip.Addr][]ref{}
	}
	t.reindex(at, t.rows[at], row)
	i, present := slices.BinarySearch(t.order, at)
	if row == nil {
		if present {
			t.order = slices.Delete(t.order, i, i+1)
		}
		delete(t.rows, at)
		return
	}
	if !present {
		t.order = slices.Insert(t.order, i, at)
	}
	t.rows[at] = row
}

func (t *table[T]) reindex(at ref, old, row *T) {
	if t.ipOf == nil {
		return
	}
	if old != nil {
		ip := t.ipOf(old)
		if t.byIP[ip] = slices.DeleteFunc(t.byIP[ip], func(r ref) bool { return r == at }); len(t.byIP[ip]) == 0 {
			delete(t.byIP, ip)
		}
	}
	if row != nil {
		if ip := t.ipOf(row); ip.IsValid() {
			t.byIP[ip] = append(t.byIP[ip], at)
		}
	}
}

// withIP returns one resource that holds ip, or nil.
func (t *table[T]) withIP(ip netip.Addr) *T {
	if holders := t.byIP[ip]; len(holders) > 0 {
		return t.rows[holders[0]]
	}
	return nil
}

// under yields, in order, the resources below a path that sort after a cursor.
func (t *table[T]) under(parent, after ref) iter.Seq2[ref, *T] {
	return func(yield func(ref, *T) bool) {
		prefix := parent + "/"
		start, _ := slices.BinarySearch(t.order, max(prefix, after+"\x00"))
		for _, at := range t.order[start:] {
			if !strings.HasPrefix(string(at), string(prefix)) || !yield(at, t.rows[at]) {
				return
			}
		}
	}
}

// find returns the path of the first resource that matches, or "".
func (t *table[T]) find(matches func(*T) bool) ref {
	for _, at := range t.order {
		if matches(t.rows[at]) {
			return at
		}
	}
	return ""
}

func refersTo(links []string, to ref) bool {
	return slices.ContainsFunc(links, func(link string) bool { return refOf(link) == to })
}

func refSet(links []string) map[ref]bool {
	set := make(map[ref]bool, len(links))
	for _, link := range links {
		set[refOf(link)] = true
	}
	return set
}

// without returns a new list that lacks the links to the given resources.
func without(links []string, unwanted ...ref) []string {
	drop := make(map[ref]bool, len(unwanted))
	for _, at := range unwanted {
		drop[at] = true
	}
	kept := slices.DeleteFunc(slices.Clone(links), func(link string) bool { return drop[refOf(link)] })
	if len(kept) == 0 {
		return nil
	}
	return kept
}
