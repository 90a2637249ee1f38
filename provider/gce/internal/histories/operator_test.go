package histories

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/holdfast-lb/holdfast/fake"
)

// The moves in this file are what people do to the project by hand.

const (
	usersExternalIP = "127.64.200.1"
	usersInternalIP = "127.128.100.1"
	freeInternalIP  = "127.128.100.2"
	otherNetwork    = usersPrefix + "lab"

	apiURL     = "https://www.googleapis.com/compute/v1/projects/"
	projectURL = apiURL + project
	regionURL  = projectURL + "/regions/" + region

	drainingSeconds = 20
)

// loadUsersResources makes two addresses for Services to name, and balancers of
// another network on the private IPs that the cluster is about to get.
func (h *history) loadUsersResources() {
	host := apiURL + h.settings.cloud.NetworkProject
	subnetworks := host + "/regions/" + region + "/subnetworks/"
	state := fake.State{Addresses: []*compute.Address{
		{
			SelfLink: regionURL + "/addresses/users-external", Address: usersExternalIP,
			AddressType: "EXTERNAL", NetworkTier: "PREMIUM",
		},
		{
			SelfLink: regionURL + "/addresses/users-internal", Address: usersInternalIP, AddressType: schemeInternal,
			NetworkTier: "PREMIUM", Subnetwork: subnetworks + "default", Purpose: "SHARED_LOADBALANCER_VIP",
		},
	}}
	for i := range pick(h, 0, 0, 3) {
		ip, name := fmt.Sprint("127.128.0.", 5+i), fmt.Sprint(otherNetwork, i)
		state.Addresses = append(state.Addresses, &compute.Address{
			SelfLink: regionURL + "/addresses/" + name, Address: ip, AddressType: schemeInternal,
			NetworkTier: "PREMIUM", Subnetwork: subnetworks + otherNetwork, Purpose: "GCE_ENDPOINT",
		})
		state.ForwardingRules = append(state.ForwardingRules, &rule{
			SelfLink: regionURL + "/forwardingRules/" + name, IPAddress: ip, IPProtocol: "TCP", AllPorts: true,
			LoadBalancingScheme: schemeInternal, BackendService: regionURL + "/backendServices/" + name,
			Network: host + "/global/networks/" + otherNetwork, Subnetwork: subnetworks + otherNetwork,
		})
	}
	must(h.cloud.Load(state))
}

// loadUsersBalancer puts a node's VM behind a backend service of the user's.
func (h *history) loadUsersBalancer(n *node) {
	zoneURL := projectURL + "/zones/" + n.zone
	group := zoneURL + "/instanceGroups/" + usersPrefix + n.vm
	must(h.cloud.Load(fake.State{
		InstanceGroups: []*compute.InstanceGroup{{SelfLink: group}},
		GroupMembers:   map[string][]string{group: {zoneURL + "/instances/" + n.vm}},
		BackendServices: []*compute.BackendService{{
			SelfLink: regionURL + "/backendServices/" + usersPrefix + n.vm, LoadBalancingScheme: schemeInternal,
			Backends: []*compute.Backend{{Group: group}},
		}},
	}))
}

// A manualWrite has no request ID, which tells it from the controller's.
type manualWrite interface {
	Do(...googleapi.CallOption) (*compute.Operation, error)
}

// byHand makes one of the writes that are possible now. It may meet a fault, or another operation.
func (h *history) byHand(possible func(context.Context, view) []manualWrite) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var writes []manualWrite
	h.move(func() { writes = possible(ctx, h.view) })
	if len(writes) > 0 {
		_, _ = pick(h, writes...).Do()
	}
}

func (h *history) tamper() {
	api, host := h.operator, h.settings.cloud.NetworkProject
	h.byHand(func(ctx context.Context, v view) []manualWrite {
		var writes []manualWrite
		for _, f := range v.Firewalls {
			patch := &compute.Firewall{SourceRanges: []string{pick(h, "203.0.113.0/24", "0.0.0.0/0")}}
			if isIPv6(f.SourceRanges[0]) {
				patch.SourceRanges = []string{pick(h, "2001:db8:2::/48", "::/0")}
			}
			writes = append(writes, pick[manualWrite](h,
				api.Firewalls.Delete(host, f.Name).Context(ctx), api.Firewalls.Patch(host, f.Name, patch).Context(ctx)))
		}
		for _, r := range v.ForwardingRules {
			writes = append(writes, api.ForwardingRules.Delete(project, region, r.Name).Context(ctx))
		}
		for _, p := range filter(v.TargetPools, func(p *compute.TargetPool) bool { return len(p.Instances) > 0 }) {
			members := &compute.TargetPoolsRemoveInstanceRequest{
				Instances: []*compute.InstanceReference{{Instance: p.Instances[0]}},
			}
			writes = append(writes, api.TargetPools.RemoveInstance(project, region, p.Name, members).Context(ctx))
		}
		for _, group := range slices.Sorted(maps.Keys(v.NetworkEndpoints)) {
			zone := path.Base(path.Dir(path.Dir(group)))
			body := &compute.NetworkEndpointGroupsDetachEndpointsRequest{
				NetworkEndpoints: v.NetworkEndpoints[group][:1],
			}
			call := api.NetworkEndpointGroups.DetachNetworkEndpoints(project, zone, path.Base(group), body)
			writes = append(writes, call.Context(ctx))
		}
		for _, c := range v.HTTPHealthChecks {
			patch := &compute.HttpHealthCheck{Port: 9}
			writes = append(writes, api.HttpHealthChecks.Patch(project, c.Name, patch).Context(ctx))
		}
		return writes
	})
}

// setDraining makes a change that the controller must respect.
func (h *history) setDraining() {
	h.byHand(func(ctx context.Context, v view) []manualWrite {
		var writes []manualWrite
		for _, s := range v.BackendServices {
			patch := &compute.BackendService{
				Fingerprint:        s.Fingerprint,
				ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: drainingSeconds},
			}
			if !strings.HasPrefix(s.Name, usersPrefix) {
				call := h.operator.RegionBackendServices.Patch(project, region, s.Name, patch)
				writes = append(writes, call.Context(ctx))
			}
		}
		return writes
	})
}

// onTampering excuses the Services that a manual write concerns, until a drift pass must have seen it.
func (h *history) onTampering(call fake.Call) {
	h.logf("by hand: %s %s %s", call.Method, path.Base(call.Resource), h.look().describe(call.Resource))
	if call.Method == "regionBackendServices.patch" {
		h.draining = max(h.draining, drainingSeconds*time.Second)
		return
	}
	h.everTampered = true
	owner := h.ownerOf(call.Resource)
	for _, rec := range h.records {
		if owner != nil && owner != rec {
			continue
		}
		rec.tampered, rec.calmAt = true, latest(rec.calmAt, latest(time.Now(), h.calmAt).Add(driftInterval))
		rec.repairedBy = h.dueAt(rec)
		if owner != nil && call.Method == "firewalls.patch" {
			// A refused Service's ranges only narrow, so nobody knows any more what they were.
			clear(rec.promises)
		}
	}
}
