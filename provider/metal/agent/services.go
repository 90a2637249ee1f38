package agent

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// serviceState is what the cluster asks of this node. Its JSON is a state file.
type serviceState struct {
	// Known is false until the API server has answered since the node booted.
	Known bool `json:"-"`
	// Listed is false while the state is only what the last process saved.
	Listed bool `json:"-"`
	// Services holds the oldest first.
	Services []service `json:"services"`
}

type service struct {
	Name     string       `json:"name"`
	VIPs     []netip.Addr `json:"vips"`
	RouterID uint8        `json:"routerID,omitempty"`
	// Policy is empty where the RouterID implies it.
	Policy      record.Policy  `json:"policy,omitempty"`
	Scheduler   ipvs.Scheduler `json:"scheduler,omitempty"`
	Persistence time.Duration  `json:"persistenceNanoseconds,omitempty"`
	Restricted  bool           `json:"restricted,omitempty"`
	Sources     []netip.Prefix `json:"sources,omitempty"`
	Ports       []servicePort  `json:"ports"`
	// Served says that an endpoint serves, on any port; with a RouterID, one on this node.
	Served bool `json:"served,omitempty"`

	Pool      string `json:"pool,omitempty"`
	Group     uint8  `json:"group,omitempty"`
	Interface string `json:"interface,omitempty"`
	// Standby keeps the VIPs from keepalived, because another load balancer may be serving them.
	Standby    bool   `json:"standby,omitempty"`
	FormerNode string `json:"formerNode,omitempty"`
	// VIPsV2 takes the place of VIPs in the file, where an earlier release would hold those wrongly.
	VIPsV2 []netip.Addr `json:"vipsV2,omitempty"`
}

// forFile returns the state as it is saved.
func (state serviceState) forFile() serviceState {
	state.Services = slices.Clone(state.Services)
	for i, s := range state.Services {
		if s.Group != 0 || s.Interface != "" || s.Standby {
			state.Services[i].VIPs, state.Services[i].VIPsV2 = nil, s.VIPs
		}
	}
	return state
}

// fromFile undoes forFile, in place.
func (state serviceState) fromFile() {
	for i, s := range state.Services {
		if len(s.VIPsV2) > 0 {
			state.Services[i].VIPs, state.Services[i].VIPsV2 = s.VIPsV2, nil
		}
	}
}

type servicePort struct {
	ipvs.Key
	// Backends are all pods, or for a Service with a RouterID those on this node.
	Backends []netip.AddrPort `json:"backends,omitempty"`
	// Nodes have the pods of a Service with PolicyLocal, and OwnBackends are those on this node.
	Nodes       []string         `json:"nodes,omitempty"`
	OwnBackends []netip.AddrPort `json:"ownBackends,omitempty"`
	// Standby and StandbyNodes get no new connection, but may have open ones.
	Standby      []netip.AddrPort `json:"-"`
	StandbyNodes []string         `json:"-"`
}

// policyOn returns the policy by which a data plane serves the Service. The directors
// and the controller learn of a switch at different times, and IPVS cannot forward to nodes.
func (s service) policyOn(plane dataplane.Kind) record.Policy {
	if s.Policy == record.PolicyLocal && plane == dataplane.Nftables {
		return record.PolicyLocal
	}
	return record.ImpliedPolicy(s.RouterID)
}

func byAge(a, b *v1.Service) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}

func nameOf(s *v1.Service) string { return s.Namespace + "/" + s.Name }

// stateOf derives this node's state from the cluster's objects. All directors derive the same VIPs and ports.
func stateOf(
	node string, services []*v1.Service, slicesOf func(*v1.Service) []*discoveryv1.EndpointSlice, before serviceState,
) serviceState {
	services = slices.DeleteFunc(slices.Clone(services), func(s *v1.Service) bool { return !record.IsAssigned(s) })
	slices.SortFunc(services, byAge)
	// A port on a shared address belongs to the Service that the controller granted it to. If it has not
	// been granted yet, the oldest Service gets it, so that port edits work while the controller is down.
	owners := map[ipvs.Key]*v1.Service{}
	for _, granted := range []bool{true, false} {
		for _, s := range services {
			assignment := record.Read(s)
			eachPort(s, assignment, func(key ipvs.Key, port v1.ServicePort) {
				isGranted := slices.Contains(assignment.Ports, record.Port{Protocol: port.Protocol, Number: port.Port})
				if owners[key] == nil && granted == isGranted {
					owners[key] = s
				}
			})
		}
	}

	former := map[ipvs.Key]servicePort{}
	for _, s := range before.Services {
		for _, port := range s.Ports {
			former[port.Key] = port
		}
	}
	state := serviceState{Known: true, Listed: true}
	for _, s := range services {
		assignment, pods := record.Read(s), endpoints{service: s, slices: slicesOf(s)}
		next := service{
			Name:        nameOf(s),
			VIPs:        assignment.Addresses,
			RouterID:    assignment.RouterID,
			Persistence: persistenceOf(s),
			Pool:        assignment.Pool,
			Group:       assignment.Group,
			Interface:   assignment.Interface,
			Standby:     assignment.Stage == record.StageStandby,
			FormerNode:  strings.TrimSpace(s.Annotations[record.AnnotationFormerNode]),
		}
		next.Scheduler, _ = record.Scheduler(s)
		next.Sources, next.Restricted = sourcesOf(s)
		// Take policy Local from the assignment, not the spec: the VIP must move
		// to its own instance at the same time.
		if assignment.RouterID != 0 {
			pods.onlyOn = node
		}
		if assignment.Policy == record.PolicyLocal {
			next.Policy = assignment.Policy
		}
		next.Served = slices.ContainsFunc(assignment.Addresses, pods.serve)
		eachPort(s, assignment, func(key ipvs.Key, port v1.ServicePort) {
			if owners[key] == s {
				served := pods.port(key, port.Name, former[key])
				if next.Policy == record.PolicyLocal {
					pods.addNodes(&served, port.Name, node, former[key])
				}
				next.Ports = append(next.Ports, served)
			}
		})
		state.Services = append(state.Services, next)
	}
	return state
}

func eachPort(s *v1.Service, assignment record.Assignment, visit func(ipvs.Key, v1.ServicePort)) {
	for _, vip := range assignment.Addresses {
		for _, port := range s.Spec.Ports {
			if protocol := ipvs.Protocol(port.Protocol); protocol == ipvs.TCP || protocol == ipvs.UDP {
				visit(ipvs.Key{Protocol: protocol, Address: netip.AddrPortFrom(vip, uint16(port.Port&0xffff))}, port)
			}
		}
	}
}

func persistenceOf(s *v1.Service) time.Duration {
	if s.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return 0
	}
	seconds := v1.DefaultClientIPServiceAffinitySeconds
	if config := s.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
	}
	return time.Duration(seconds) * time.Second
}

// sourcesOf parses a Service's source ranges. If none of them parses it still
// returns restricted, so that a typo blocks all clients rather than admitting all.
func sourcesOf(s *v1.Service) (sources []netip.Prefix, restricted bool) {
	entries := s.Spec.LoadBalancerSourceRanges
	if len(entries) == 0 {
		entries = strings.Fields(strings.ReplaceAll(s.Annotations[v1.AnnotationLoadBalancerSourceRangesKey], ",", " "))
	}
	for _, entry := range entries {
		if _, network, err := netutils.ParseCIDRSloppy(strings.TrimSpace(entry)); err == nil {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil {
				sources = append(sources, prefix)
			}
		}
	}
	return sources, len(entries) > 0
}
