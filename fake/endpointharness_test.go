package fake_test

import (
	"net/netip"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	networkURL     = projectURL + "global/networks/default"
	otherSubnetURL = regionURL + "subnetworks/other"
	endpointsURL   = zoneURL + "networkEndpointGroups/"
)

func (h *harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func endpointGroup(name string) *compute.NetworkEndpointGroup {
	return &compute.NetworkEndpointGroup{
		Name: name, NetworkEndpointType: "GCE_VM_IP", Network: networkURL, Subnetwork: subnetURL,
	}
}

func (h *harness) insertEndpointGroup(group *compute.NetworkEndpointGroup) write {
	return h.NetworkEndpointGroups.Insert(project, zone, group)
}

func endpoints(names ...string) []*compute.NetworkEndpoint {
	var list []*compute.NetworkEndpoint
	for _, name := range names {
		list = append(list, &compute.NetworkEndpoint{Instance: name})
	}
	return list
}

func (h *harness) attachEndpoints(group string, list ...*compute.NetworkEndpoint) write {
	return h.NetworkEndpointGroups.AttachNetworkEndpoints(project, zone, group,
		&compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: list})
}

func (h *harness) attach(group string, names ...string) write {
	return h.attachEndpoints(group, endpoints(names...)...)
}

// detach takes VMs out of the group "nodes".
func (h *harness) detach(names ...string) write {
	return h.NetworkEndpointGroups.DetachNetworkEndpoints(project, zone, "nodes",
		&compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: endpoints(names...)})
}

func (h *harness) listEndpoints(group string) *compute.NetworkEndpointGroupsListNetworkEndpointsCall {
	return h.NetworkEndpointGroups.ListNetworkEndpoints(project, zone, group,
		&compute.NetworkEndpointGroupsListEndpointsRequest{})
}

// attached returns the VMs on every page of the list of the group "nodes".
func (h *harness) attached() []string {
	h.t.Helper()
	var names []string
	collect := func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) error {
		for _, item := range page.Items {
			names = append(names, item.NetworkEndpoint.Instance)
		}
		return nil
	}
	h.must(h.listEndpoints("nodes").Pages(h.t.Context(), collect))
	return names
}

func (h *harness) insertRegionalCheck() write {
	return h.RegionHealthChecks.Insert(project, region,
		&compute.HealthCheck{Name: "check", Type: "HTTP", HttpHealthCheck: &compute.HTTPHealthCheck{Port: probePort}})
}

// endpointService carries both protocols to endpoint groups, under the regional check.
func endpointService(name, scheme string, groups ...string) *compute.BackendService {
	s := &compute.BackendService{
		Name: name, LoadBalancingScheme: scheme, Protocol: "UNSPECIFIED",
		HealthChecks: []string{regionURL + "healthChecks/check"},
	}
	for _, group := range groups {
		s.Backends = append(s.Backends, &compute.Backend{Group: endpointsURL + group})
	}
	return s
}

func (h *harness) insertService(s *compute.BackendService) write {
	return h.RegionBackendServices.Insert(project, region, s)
}

func (h *harness) modernService() *compute.BackendService {
	h.t.Helper()
	return get(h, h.RegionBackendServices.Get(project, region, "modern"))
}

func (h *harness) patchModern(patch *compute.BackendService) write {
	h.t.Helper()
	patch.Fingerprint = h.modernService().Fingerprint
	return h.RegionBackendServices.Patch(project, region, "modern", patch)
}

// modernRule is a rule for TCP port 80 on the service "modern".
func modernRule(name, scheme string) *compute.ForwardingRule {
	rule := &compute.ForwardingRule{
		Name: name, LoadBalancingScheme: scheme, Ports: []string{"80"},
		BackendService: regionURL + "backendServices/modern",
	}
	if scheme == "INTERNAL" {
		rule.Subnetwork = subnetURL
	}
	return rule
}

// modern builds the balancer "modern" on TCP port 80 over the endpoints a and b, and returns a flow to it.
func (h *harness) modern(scheme string) fake.Flow {
	h.t.Helper()
	h.do(
		h.insertRegionalCheck(),
		h.insertEndpointGroup(endpointGroup("nodes")),
		h.attach("nodes", "a", "b"),
		h.insertService(endpointService("modern", scheme, "nodes")),
		h.Firewalls.Insert(project, allow("modern", "tcp", "80")),
		h.Firewalls.Insert(project, allow("modern-probes", "tcp", "10256")),
		h.insertRule(modernRule("modern", scheme)),
	)
	return h.flowTo("modern")
}

// modernUDP adds a rule for UDP port 80 to the balancer "modern", and returns a flow to it.
func (h *harness) modernUDP(scheme string) fake.Flow {
	h.t.Helper()
	rule := modernRule("modern-udp", scheme)
	rule.IPProtocol = "UDP"
	h.do(h.insertRule(rule), h.Firewalls.Insert(project, allow("modern-udp", "udp", "80")))
	flow := h.flowTo("modern-udp")
	flow.Protocol = "UDP"
	return flow
}

func ipv6Rule(name, scheme, ip string) *compute.ForwardingRule {
	rule := modernRule(name, scheme)
	rule.IpVersion, rule.IPAddress, rule.Subnetwork = "IPV6", ip, subnetURL
	return rule
}

func allowFrom(name, port string, sources ...string) *compute.Firewall {
	firewall := allow(name, "tcp", port)
	firewall.SourceRanges = sources
	return firewall
}

// dualStack is modern with dual-stack VMs and the IPv6 rule "six", which no firewall admits yet.
func (h *harness) dualStack(scheme string) (ipv4, ipv6 fake.Flow) {
	h.t.Helper()
	h.must(h.cloud.EnableSubnetworkIPv6("default", scheme))
	h.must(h.cloud.EnableInstanceIPv6(zone, "a"))
	h.must(h.cloud.EnableInstanceIPv6(zone, "b"))
	ipv4 = h.modern(scheme)
	h.do(h.insertRule(ipv6Rule("six", scheme, "")))
	ip := netip.MustParsePrefix(h.rule("six").IPAddress).Addr()
	return ipv4, fake.Flow{Source: netip.MustParseAddr("2001:db8:1::9"), IP: ip, Protocol: "TCP", Port: 80}
}

// health returns the statuses of the group "nodes" in the service "modern".
func (h *harness) health() []*compute.HealthStatus {
	h.t.Helper()
	group := &compute.ResourceGroupReference{Group: endpointsURL + "nodes"}
	return get(h, h.RegionBackendServices.GetHealth(project, region, "modern", group)).HealthStatus
}

func inBothSchemes(t *testing.T, test func(t *testing.T, scheme string)) {
	t.Helper()
	for _, scheme := range []string{"EXTERNAL", "INTERNAL"} {
		t.Run(scheme, func(t *testing.T) { test(t, scheme) })
	}
}
