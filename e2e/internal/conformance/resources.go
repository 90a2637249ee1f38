package conformance

import (
	"cmp"
	"path"
	"strconv"

	"google.golang.org/api/compute/v1"
)

// The methods in this file complete a resource with what a check does not care about, and return its insert.

// documentationRange is one that no packet has or is bound for.
const documentationRange = "192.0.2.0/24"

func (t *trial) address(a compute.Address) write {
	a.Name, a.NetworkTier = cmp.Or(a.Name, t.name()), "PREMIUM"
	if a.AddressType == schemeInternal {
		a.Subnetwork = cmp.Or(a.Subnetwork, t.site.subnetwork)
	}
	return insert(t.site.regional("addresses"), a.Name, a)
}

func (t *trial) internalAddress(purpose string) write {
	return t.address(compute.Address{AddressType: schemeInternal, Purpose: purpose})
}

func (t *trial) pool(p compute.TargetPool) write {
	p.Name = cmp.Or(p.Name, t.name())
	return insert(t.site.regional("targetPools"), p.Name, p)
}

// poolOf makes a pool without a health check, which sends to all of its members.
func (t *trial) poolOf(nodes ...node) string {
	var members []string
	for _, n := range nodes {
		members = append(members, linkBase+n.vm)
	}
	return t.do(t.pool(compute.TargetPool{Instances: members}))
}

func (t *trial) rule(r compute.ForwardingRule) write {
	r.Name, r.NetworkTier = cmp.Or(r.Name, t.name()), "PREMIUM"
	return insert(t.site.regional("forwardingRules"), r.Name, r)
}

// poolRule is a rule for one TCP port. The address is an IP, an address's URL, or empty.
func (t *trial) poolRule(pool, address string, port int) write {
	return t.rule(compute.ForwardingRule{
		Target: pool, IPAddress: address, IPProtocol: "TCP", PortRange: strconv.Itoa(port),
	})
}

// internalRule is poolRule for an internal backend service.
func (t *trial) internalRule(backend, address string, port int) write {
	return t.rule(compute.ForwardingRule{
		BackendService: backend, IPAddress: address, IPProtocol: "TCP", Ports: []string{strconv.Itoa(port)},
		LoadBalancingScheme: schemeInternal, Network: t.site.network, Subnetwork: t.site.subnetwork,
	})
}

// externalRule is poolRule for an external backend service.
func (t *trial) externalRule(backend, address string, port int) write {
	return t.rule(compute.ForwardingRule{
		BackendService: backend, IPAddress: address, IPProtocol: "TCP", PortRange: strconv.Itoa(port),
	})
}

func (t *trial) l3DefaultRule(backend, address string) write {
	return t.rule(compute.ForwardingRule{
		BackendService: backend, IPAddress: address, IPProtocol: "L3_DEFAULT", AllPorts: true,
	})
}

func (t *trial) check(collection string) write {
	name := t.name()
	return insert(collection, name,
		compute.HealthCheck{Name: name, Type: "TCP", TcpHealthCheck: &compute.TCPHealthCheck{Port: echoPort}})
}

// legacyCheck asks kube-proxy, as the controller's does.
func (t *trial) legacyCheck() write {
	name := t.name()
	return insert(t.site.global("httpHealthChecks"), name, compute.HttpHealthCheck{
		Name: name, Port: kubeProxyPort, RequestPath: "/healthz", CheckIntervalSec: 2, TimeoutSec: 1,
	})
}

const kubeProxyPort = 10256

// anyProtocol is that of a backend service that takes rules of every protocol.
const anyProtocol = "UNSPECIFIED"

// backend makes a backend service with a new check. It is internal and for TCP, unless it says otherwise.
func (t *trial) backend(b compute.BackendService, groups ...string) string {
	b.Name, b.Backends = t.name(), backendsOf(groups...)
	b.Protocol, b.LoadBalancingScheme = cmp.Or(b.Protocol, "TCP"), cmp.Or(b.LoadBalancingScheme, schemeInternal)
	checks := t.site.regional("healthChecks")
	if b.LoadBalancingScheme == schemeInternal {
		b.Network, checks = t.site.network, t.site.global("healthChecks")
	}
	b.HealthChecks = []string{t.do(t.check(checks))}
	return t.do(insert(t.site.regional("backendServices"), b.Name, b))
}

func backendsOf(groups ...string) []*compute.Backend {
	var backends []*compute.Backend
	for _, group := range groups {
		backends = append(backends, &compute.Backend{Group: group, BalancingMode: "CONNECTION"})
	}
	return backends
}

func (t *trial) emptyBackend() string { return t.backend(compute.BackendService{}) }

func (t *trial) externalBackend(groups ...string) string {
	return t.backend(compute.BackendService{LoadBalancingScheme: schemeExternal, Protocol: anyProtocol}, groups...)
}

// patchBackend adds the fingerprint that a backend service has now.
func (t *trial) patchBackend(backend string, changes compute.BackendService) write {
	changes.Fingerprint = read[compute.BackendService](t, backend).Fingerprint
	return patch(backend, changes)
}

// group makes an empty instance group in the first node's zone.
func (t *trial) group() string {
	name := t.name()
	return t.do(insert(t.site.zonal(t.site.nodes[0].zone, "instanceGroups"), name,
		compute.InstanceGroup{Name: name, Network: t.site.network}))
}

// emptyEndpointGroup is in the first node's zone and subnetwork.
func (t *trial) emptyEndpointGroup(name string) write {
	return insert(t.site.zonal(t.site.nodes[0].zone, "networkEndpointGroups"), name, compute.NetworkEndpointGroup{
		Name: name, NetworkEndpointType: "GCE_VM_IP", Network: t.site.network, Subnetwork: t.site.subnetwork,
	})
}

// endpointGroup makes such a group, and attaches the VMs.
func (t *trial) endpointGroup(vms ...string) string {
	group := t.do(t.emptyEndpointGroup(t.name()))
	for _, vm := range vms {
		t.do(action(group, attachVerb, endpoint(vm)))
	}
	return group
}

// endpoint is the body of an attach or a detach.
func endpoint(vm string) compute.NetworkEndpointGroupsAttachEndpointsRequest {
	return compute.NetworkEndpointGroupsAttachEndpointsRequest{
		NetworkEndpoints: []*compute.NetworkEndpoint{{Instance: path.Base(vm)}},
	}
}

// members is the body of each method that adds or removes VMs, for pools and for groups.
func members(vms ...string) compute.TargetPoolsAddInstanceRequest {
	var body compute.TargetPoolsAddInstanceRequest
	for _, vm := range vms {
		body.Instances = append(body.Instances, &compute.InstanceReference{Instance: linkBase + pathOf(vm)})
	}
	return body
}

// missingVM returns the URL of a VM that does not exist.
func (t *trial) missingVM() string {
	return linkBase + t.site.zonal(t.site.nodes[0].zone, "instances/"+t.name())
}

// firewall applies to no VM and no client, unless it names some.
func (t *trial) firewall(f compute.Firewall) write {
	f.Name, f.Network = cmp.Or(f.Name, t.name()), t.site.network
	if f.TargetTags == nil {
		f.TargetTags = []string{t.stem}
	}
	if f.SourceRanges == nil {
		f.SourceRanges = []string{documentationRange}
	}
	if f.Allowed == nil {
		f.Allowed = allowTCP(strconv.Itoa(echoPort))
	}
	return insert(t.site.inNetwork("firewalls"), f.Name, f)
}

func allowTCP(ports ...string) []*compute.FirewallAllowed {
	return []*compute.FirewallAllowed{{IPProtocol: "tcp", Ports: ports}}
}

// route has a tag that no VM has, so it applies to none.
func (t *trial) route(r compute.Route) write {
	r.Name, r.Network, r.DestRange, r.Tags = t.name(), t.site.network, documentationRange, []string{t.stem}
	return insert(t.site.inNetwork("routes"), r.Name, r)
}

// vm has no external IP and no service account. Its disk has its name, and goes with it.
func (t *trial) vm() write {
	name, zone := t.name(), t.site.nodes[0].zone
	image := &compute.AttachedDiskInitializeParams{SourceImage: "projects/debian-cloud/global/images/family/debian-13"}
	return insert(t.site.zonal(zone, "instances"), name, compute.Instance{
		Name: name, MachineType: t.site.zonal(zone, "machineTypes/e2-micro"),
		Disks:             []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: image}},
		NetworkInterfaces: []*compute.NetworkInterface{{Subnetwork: t.site.subnetwork}},
	})
}
