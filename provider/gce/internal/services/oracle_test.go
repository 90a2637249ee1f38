package services

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
)

// The checks in this file judge by the Service and the fake's data plane alone.
// They share no code with the planner.

// usersPrefix begins the name of everything that a test makes as a user.
const usersPrefix = "users-"

// clients are inside and outside the source ranges that tests use.
func clients() []netip.Addr {
	return []netip.Addr{
		netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("203.0.113.1"),
	}
}

// clientsOf is clients for an IP of either family.
func clientsOf(ip netip.Addr) []netip.Addr {
	if ip.Is6() {
		return []netip.Addr{netip.MustParseAddr("2001:db8:1::1"), netip.MustParseAddr("2001:db8:2::1")}
	}
	return clients()
}

// ipIn reads the IP of an address or a rule. An IPv6 rule has a range.
func ipIn(text string) netip.Addr {
	first, _, _ := strings.Cut(text, "/")
	ip, _ := netip.ParseAddr(first)
	return ip
}

// A guard is what must stay true of a Service after every single write.
type guard struct {
	// flows must reach a VM, unless an Interrupting Event has come first.
	flows        []fake.Flow
	mayInterrupt bool
	// ips must be held.
	ips []netip.Addr
	// only, if set, are the VMs that may get traffic.
	only []string
}

func wants(service *v1.Service, flow fake.Flow) bool {
	admitted := slices.ContainsFunc(service.Spec.LoadBalancerSourceRanges, func(cidr string) bool {
		return netip.MustParsePrefix(cidr).Contains(flow.Source)
	})
	return loadbalancer.WantedBy(service) && (admitted || len(service.Spec.LoadBalancerSourceRanges) == 0) &&
		hasFamilyOf(service, flow.IP) && slices.ContainsFunc(service.Spec.Ports, func(p v1.ServicePort) bool {
		return string(p.Protocol) == flow.Protocol && p.Port == int32(flow.Port)
	})
}

func (g *guard) narrowTo(service *v1.Service) {
	g.flows = slices.DeleteFunc(g.flows, func(flow fake.Flow) bool { return !wants(service, flow) })
	g.ips = slices.DeleteFunc(g.ips, func(ip netip.Addr) bool {
		return !loadbalancer.WantedBy(service) || !hasFamilyOf(service, ip)
	})
}

// flowsTo returns traffic to the Service's ports, and to some beside them.
func (r *rig) flowsTo(name string) []fake.Flow {
	numbers := []uint16{53, 80, 81, 100, 443, 8080}
	for _, port := range r.service(name).Spec.Ports {
		numbers = append(numbers, uint16(port.Port))
	}
	slices.Sort(numbers)
	var flows []fake.Flow
	for _, port := range slices.Compact(numbers) {
		for _, ip := range r.ips(name) {
			for _, client := range clientsOf(ip) {
				for _, protocol := range []string{"TCP", "UDP"} {
					flows = append(flows, fake.Flow{Source: client, IP: ip, Protocol: protocol, Port: port})
				}
			}
		}
	}
	return flows
}

func (r *rig) guard(name string) *guard {
	g := &guard{flows: r.flowsTo(name), ips: r.ips(name)}
	g.narrowTo(r.service(name))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.guards[name] = g
	return g
}

func (r *rig) dropGuards() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.guards)
}

func (r *rig) checkGuards(call fake.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call.RequestID == "" {
		r.t.Errorf("%s %s has no request ID", call.Method, call.Resource)
	}
	if strings.HasPrefix(path.Base(call.Resource), usersPrefix) && !strings.HasSuffix(call.Method, ".insert") {
		r.t.Errorf("%s touched the user's %s", call.Method, call.Resource)
	}
	if len(r.guards) == 0 {
		return
	}
	state := r.cloud.Dump()
	for name, g := range r.guards {
		for _, flow := range g.flows {
			vms, err := r.cloud.Route(flow)
			if err != nil || g.only != nil && !slices.Equal(vms, g.only) {
				r.t.Errorf("after %s %s, %s sends %+v to %v: %v", call.Method, call.Resource, name, flow, vms, err)
				break
			}
		}
		for _, ip := range g.ips {
			if !holds(state, ip) {
				r.t.Errorf("after %s %s, nothing holds %s's IP %s", call.Method, call.Resource, name, ip)
			}
		}
	}
	for _, firewall := range state.Firewalls {
		if path.Base(call.Resource) == firewall.Name && len(firewall.TargetTags) == 0 {
			r.t.Errorf("%s left %s open on every VM", call.Method, firewall.Name)
		}
	}
}

func holds(state fake.State, ip netip.Addr) bool {
	return find(state.Addresses, func(a *compute.Address) bool { return ipIn(a.Address) == ip }) != nil ||
		find(state.ForwardingRules, func(f *compute.ForwardingRule) bool { return ipIn(f.IPAddress) == ip }) != nil
}

func (r *rig) rulesOf(name string) []*compute.ForwardingRule {
	return slices.DeleteFunc(r.cloud.Dump().ForwardingRules, func(f *compute.ForwardingRule) bool {
		return !strings.HasPrefix(f.Name, r.base(name))
	})
}

func (r *rig) firewall(name string) *compute.Firewall { return firewallIn(r.cloud.Dump(), name) }

func firewallIn(state fake.State, name string) *compute.Firewall {
	return find(state.Firewalls, func(f *compute.Firewall) bool { return f.Name == name })
}

func find[T any](items []*T, match func(*T) bool) *T {
	if at := slices.IndexFunc(items, match); at >= 0 {
		return items[at]
	}
	return nil
}

func (r *rig) expectCondition(name string, reason loadbalancer.Reason) {
	r.t.Helper()
	condition := meta.FindStatusCondition(r.service(name).Status.Conditions, report.ConditionInSync)
	if condition == nil || condition.Reason != string(reason) ||
		(condition.Status == "True") != (reason == loadbalancer.ReasonInSync) {
		r.t.Fatalf("%s has condition %+v, want reason %s", name, condition, reason)
	}
}

// expectServed checks that exactly the wanted traffic reaches exactly the nodes.
func (r *rig) expectServed(name string) {
	r.t.Helper()
	service := r.service(name)
	r.expectCondition(name, loadbalancer.ReasonInSync)
	if want := service.Spec.LoadBalancerIP; !r.ip(name).IsValid() || want != "" && want != r.ip(name).String() {
		r.t.Fatalf("%s publishes %s, want %q", name, r.ip(name), want)
	}
	nodes := r.nodeNames()
	if isLocal(service) {
		nodes = r.pods.nodesOf(name)
	}
	if want := max(1, len(service.Spec.IPFamilies)); r.isOnGroups(name) && len(r.ips(name)) != want {
		r.t.Fatalf("%s publishes %v for families %v", name, r.ips(name), service.Spec.IPFamilies)
	}
	for _, flow := range r.flowsTo(name) {
		shared := len(r.cluster.ServicesOn(flow.IP)) > 1
		switch vms, err := r.cloud.Route(flow); {
		case wants(service, flow) && !slices.Equal(vms, nodes):
			r.t.Fatalf("%s sends %+v to %v, want %v: %v", name, flow, vms, nodes, err)
		case !wants(service, flow) && err == nil && !shared:
			r.t.Fatalf("%s lets %+v through", name, flow)
		}
	}
	state := r.cloud.Dump()
	for _, rule := range r.rulesOf(name) {
		r.expectRule(state, service, rule)
	}
}

// backendOf returns the backend service of a Service's first rule, or nil.
func (r *rig) backendOf(name string) *compute.BackendService {
	for _, rule := range r.rulesOf(name) {
		return find(r.cloud.Dump().BackendServices, func(b *compute.BackendService) bool {
			return b.SelfLink == rule.BackendService
		})
	}
	return nil
}

func (r *rig) isOnGroups(name string) bool { return hasEndpointGroups(r.backendOf(name)) }

func hasEndpointGroups(backend *compute.BackendService) bool {
	return backend != nil && len(backend.Backends) > 0 &&
		strings.Contains(backend.Backends[0].Group, "/networkEndpointGroups/")
}

func (r *rig) expectRule(state fake.State, service *v1.Service, rule *compute.ForwardingRule) {
	r.t.Helper()
	type shape struct {
		tier, affinity, backend     string
		published, internal, global bool
		checkPort                   int64
	}
	got := shape{
		backend:   "classic",
		published: slices.Contains(r.ips(service.Name), ipIn(rule.IPAddress)),
		tier:      rule.NetworkTier,
		internal:  rule.LoadBalancingScheme == "INTERNAL",
		global:    rule.AllowGlobalAccess,
	}
	want := shape{
		published: true,
		tier:      got.tier,
		internal:  isInternal(service),
		affinity:  "NONE",
		checkPort: 10256,
	}
	if service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		want.affinity = "CLIENT_IP"
	}
	if isLocal(service) {
		want.checkPort = int64(service.Spec.HealthCheckNodePort)
	}
	if want.internal {
		want.global = service.Annotations[keyGlobal] == "true"
	} else {
		want.tier = cmp.Or(strings.ToUpper(service.Annotations[keyTier]), got.tier)
	}
	if rule.BackendService != "" {
		backend := find(state.BackendServices, func(b *compute.BackendService) bool {
			return b.SelfLink == rule.BackendService
		})
		got.affinity = backend.SessionAffinity
		got.checkPort = find(state.HealthChecks, func(c *compute.HealthCheck) bool {
			return c.SelfLink == backend.HealthChecks[0]
		}).HttpHealthCheck.Port
		if hasEndpointGroups(backend) {
			got.backend = "endpoint-groups"
		}
	} else {
		pool := find(state.TargetPools, func(p *compute.TargetPool) bool { return p.SelfLink == rule.Target })
		if pool.Name != r.base(service.Name) {
			r.t.Fatalf("%s ends on pool %s", service.Name, pool.Name)
		}
		got.affinity = cmp.Or(pool.SessionAffinity, "NONE")
		check := find(state.HTTPHealthChecks, func(c *compute.HttpHealthCheck) bool {
			return slices.Contains(pool.HealthChecks, c.SelfLink)
		})
		if check != nil {
			got.checkPort = check.Port
		}
	}
	want.backend = cmp.Or(service.Annotations[keyBackend], got.backend)
	if got != want {
		r.t.Fatalf("rule %s of %s has %+v, want %+v", rule.Name, service.Name, got, want)
	}
}

// leaks returns the resources that no Service's rules lead to.
func (r *rig) leaks() []string {
	state := r.cloud.Dump()
	used := map[string]bool{}
	for _, name := range r.serviceNames() {
		service := r.service(name)
		if !loadbalancer.WantedBy(service) {
			continue
		}
		used[service.Spec.LoadBalancerIP] = true
		for _, ip := range r.ips(name) {
			stem := r.base(name)
			if ip.Is6() {
				stem += "-v6"
			}
			used[ip.String()], used["k8s-fw-"+stem], used["k8s-fw-"+stem+"-deny"] = true, true, true
			used[stem+"-probes"] = r.isOnGroups(name)
		}
		for _, rule := range r.rulesOf(name) {
			used[rule.SelfLink], used[rule.Target], used[rule.BackendService] = true, true, true
			used["groups"] = used["groups"] || rule.BackendService != "" && !r.isOnGroups(name)
		}
	}
	var leaks []string
	expect := func(link string, isUsed bool, uses ...string) {
		if !isUsed && !strings.HasPrefix(path.Base(link), usersPrefix) {
			leaks = append(leaks, link)
		}
		for _, next := range uses {
			used[next] = true
		}
	}
	for _, x := range state.ForwardingRules {
		expect(x.SelfLink, used[x.SelfLink])
	}
	for _, x := range state.Addresses {
		expect(x.SelfLink, used[ipIn(x.Address).String()])
	}
	for _, x := range state.TargetPools {
		expect(x.SelfLink, used[x.SelfLink], x.HealthChecks...)
	}
	for _, x := range state.BackendServices {
		expect(x.SelfLink, used[x.SelfLink], x.HealthChecks...)
		for _, backend := range x.Backends {
			used[backend.Group] = true
		}
	}
	for _, x := range state.NetworkEndpointGroups {
		expect(x.SelfLink, used[x.SelfLink])
	}
	for _, x := range state.InstanceGroups {
		expect(x.SelfLink, used["groups"])
	}
	for _, x := range state.HTTPHealthChecks {
		expect(x.SelfLink, used[x.SelfLink], x.Name+"-http-hc", "k8s-"+x.Name+"-http-hc")
	}
	for _, x := range state.HealthChecks {
		expect(x.SelfLink, used[x.SelfLink], x.Name+"-hc")
	}
	for _, x := range state.Firewalls {
		expect(x.SelfLink, used[x.Name])
	}
	return leaks
}

// expectAtRest checks that every Service is served, that nothing else exists,
// and that a restart writes nothing to the cloud or the cluster.
func (r *rig) expectAtRest() {
	r.t.Helper()
	for _, name := range r.serviceNames() {
		if loadbalancer.WantedBy(r.service(name)) {
			r.expectServed(name)
		}
	}
	if leaks := r.leaks(); len(leaks) > 0 {
		r.t.Fatalf("leaked %v", leaks)
	}
	patches := r.patchCount()
	r.restart()
	r.expectWrites(r.converge)
	if r.patchCount() != patches {
		r.t.Fatalf("a restart patched Services %d times", r.patchCount()-patches)
	}
}

func (r *rig) deleteAll() {
	r.t.Helper()
	for _, name := range r.serviceNames() {
		r.edit(name, deleted)
	}
	r.converge()
	r.cloud.Settle()
	if names, leaks := r.serviceNames(), r.leaks(); len(names)+len(leaks) > 0 {
		r.t.Fatalf("after deleting everything, there are Services %v and resources %v", names, leaks)
	}
}
