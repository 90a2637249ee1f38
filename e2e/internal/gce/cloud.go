package gce

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/fake"
)

// Where the fake puts a cluster by default.
const (
	Project = "acme"
	Region  = "us-central1"
	NodeTag = "acme-node"
	// InternalIPv6Subnetwork has no nodes. A subnetwork's IPv6 is either external or internal.
	InternalIPv6Subnetwork = "other"
)

// The annotation that chooses the shape of a balancer, and its values.
const (
	AnnotationBackend = "holdfast-lb.io/backend"
	EndpointGroups    = "endpoint-groups"
	Classic           = "classic"
)

// AnnotationIPv6Subnet names the subnetwork of a Service's IPv6 address.
const AnnotationIPv6Subnet = "holdfast-lb.io/ipv6-subnet"

// Cloud is the fake Compute API, served over HTTP on loopback.
type Cloud struct {
	*fake.Cloud

	// API is for doing by hand what an operator might.
	API *compute.Service

	server *httptest.Server
	claims []net.Listener
}

func startCloud(ctx context.Context, opts fake.Options) (*Cloud, error) {
	c := &Cloud{}
	var err error
	opts.ExternalRange, err = c.claimRange(ctx)
	if err != nil {
		return nil, err
	}
	opts.InternalRange, err = c.claimRange(ctx)
	if err != nil {
		c.releaseRanges()
		return nil, err
	}
	c.Cloud = fake.New(opts)
	c.server = httptest.NewServer(c.Cloud)
	c.API, err = compute.NewService(ctx, option.WithHTTPClient(c.Client()))
	if err != nil {
		c.close()
		return nil, fmt.Errorf("create a Compute client: %w", err)
	}
	return c, nil
}

// claimRange finds a /16 of loopback that no other Cloud on this machine has.
// The claim is a socket on the gateway's IP, so it ends with the process.
func (c *Cloud) claimRange(ctx context.Context) (netip.Prefix, error) {
	const first, last, claimPort = 160, 250, 62999
	var err error
	for octet := byte(first); octet <= last; octet++ {
		gateway := netip.AddrFrom4([4]byte{127, octet, 0, 1})
		var claim net.Listener
		claim, err = new(net.ListenConfig).Listen(ctx, "tcp4", netip.AddrPortFrom(gateway, claimPort).String())
		if err == nil {
			c.claims = append(c.claims, claim)
			return netip.PrefixFrom(gateway, 16).Masked(), nil
		}
	}
	return netip.Prefix{}, fmt.Errorf("find a free range of loopback, all of which must be local, as on Linux: %w", err)
}

func (c *Cloud) enableIPv6() error {
	return errors.Join(
		c.EnableSubnetworkIPv6("default", "EXTERNAL"), c.EnableSubnetworkIPv6(InternalIPv6Subnetwork, "INTERNAL"))
}

func (c *Cloud) releaseRanges() {
	for _, claim := range c.claims {
		_ = claim.Close()
	}
}

func (c *Cloud) close() {
	c.Close() // First, because the server waits for calls that wait for operations.
	c.server.Close()
	c.releaseRanges()
}

// CallsOf returns the calls of one kind so far.
func (c *Cloud) CallsOf(kind fake.CallKind) []fake.Call {
	return slices.DeleteFunc(c.Calls(), func(call fake.Call) bool { return call.Kind != kind })
}

// Inventory returns the ID of every resource that load balancers are made of,
// by collection and name, such as "firewalls/k8s-fw-a1".
func (c *Cloud) Inventory() map[string]uint64 {
	state, ids := c.Dump(), map[string]uint64{}
	add := func(link string, id uint64) { ids[path.Base(path.Dir(link))+"/"+path.Base(link)] = id }
	for _, r := range state.Addresses {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.ForwardingRules {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.TargetPools {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.Firewalls {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.HTTPHealthChecks {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.HealthChecks {
		link := r.SelfLink
		if r.Region != "" {
			// A global check may have the same name.
			link += "@" + path.Base(r.Region)
		}
		add(link, r.Id)
	}
	for _, r := range state.BackendServices {
		add(r.SelfLink, r.Id)
	}
	for _, r := range state.InstanceGroups {
		// Groups have the same name in every zone.
		add(r.SelfLink+"@"+path.Base(r.Zone), r.Id)
	}
	for _, r := range state.NetworkEndpointGroups {
		add(r.SelfLink+"@"+path.Base(r.Zone), r.Id)
	}
	return ids
}

// Members returns the sorted names of the VMs in the endpoint groups that are named after a Service.
func (c *Cloud) Members(service *v1.Service) []string {
	var vms []string
	for group, endpoints := range c.Dump().NetworkEndpoints {
		if strings.HasPrefix(path.Base(group), cloudprovider.DefaultLoadBalancerName(service)) {
			for _, endpoint := range endpoints {
				vms = append(vms, endpoint.Instance)
			}
		}
	}
	slices.Sort(vms)
	return vms
}

// ClientIP is where this machine's traffic to a balancer comes from.
func ClientIP() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// Flow returns the traffic from this machine to a balancer's port.
func Flow(ip netip.Addr, port v1.ServicePort) fake.Flow {
	source := ClientIP()
	if ip.Is6() {
		source = fake.IPv6Client(source)
	}
	return fake.Flow{Source: source, IP: ip, Protocol: string(port.Protocol), Port: uint16(port.Port)}
}

// Targets returns where to probe a balancer's ports.
func Targets(ip netip.Addr, ports ...v1.ServicePort) []prober.Target {
	targets := make([]prober.Target, len(ports))
	for i, port := range ports {
		targets[i] = prober.Target{Protocol: port.Protocol, Address: fake.Endpoint(ip, uint16(port.Port))}
	}
	return targets
}
