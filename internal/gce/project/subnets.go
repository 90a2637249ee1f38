package project

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// subnetRange reads the subnetwork only when the Service is about to take an
// IP that can be checked against it, or the subnetwork is the Service's choice.
func (s *Session) subnetRange(ctx context.Context, in planner.Input) (netip.Prefix, error) {
	spec := in.Spec
	plain := !spec.Requested.IsValid() && !spec.Published.IsValid() && spec.Subnetwork == in.Config.Subnetwork
	if !spec.IsInternal() || !spec.Has(model.IPv4) || plain || hasItsRule(spec, in.Observed.Resources) {
		return netip.Prefix{}, nil
	}
	found, err := s.readSubnet(ctx, cmp.Or(spec.Subnetwork, in.Nodes.Subnetwork))
	if found == nil {
		return netip.Prefix{}, err
	}
	prefix, _ := netip.ParsePrefix(found.IpCidrRange)
	return prefix, nil
}

// ipv6Subnet reads the subnetwork only when the Service is about to take an IPv6 address.
func (s *Session) ipv6Subnet(ctx context.Context, in planner.Input) (model.Subnet, error) {
	spec := in.Spec.For(model.IPv6)
	if !spec.Has(model.IPv6) || !spec.UsesEndpointGroups() || hasItsRule(spec, in.Observed.Resources) {
		return model.Subnet{}, nil
	}
	found, err := s.readSubnet(ctx, in.IPv6Subnetwork())
	if found == nil {
		return model.Subnet{}, err
	}
	prefix, _ := netip.ParsePrefix(cmp.Or(found.InternalIpv6Prefix, found.ExternalIpv6Prefix))
	return model.Subnet{Link: in.IPv6Subnetwork(), Range: prefix, Internal: found.Ipv6AccessType == schemeInternal}, nil
}

func hasItsRule(spec planner.Spec, live model.Resources) bool {
	return len(model.All(live, func(rule model.ForwardingRule) bool {
		return rule.Key().Base() == spec.Base && rule.Family == spec.Family && rule.Internal == spec.IsInternal() &&
			rule.IP == cmp.Or(spec.Requested, rule.IP) && rule.Subnetwork == cmp.Or(spec.Subnetwork, rule.Subnetwork)
	})) > 0
}

// readSubnet returns nil, and no error, if the subnetwork does not matter or the role may not read it.
func (s *Session) readSubnet(ctx context.Context, subnet cloudapi.Link) (*compute.Subnetwork, error) {
	if s.spec.Absent || s.safePartsOnly || subnet.Name == "" {
		return nil, nil
	}
	api := s.project.api
	found, err := cloudapi.Read(ctx, api, api.Compute.Subnetworks.Get(subnet.Project, subnet.Location(), subnet.Name).
		Fields("ipCidrRange,ipv6AccessType,internalIpv6Prefix,externalIpv6Prefix"))
	switch class := cloudapi.ClassOf(err); {
	case class == cloudapi.NotFound:
		return nil, loadbalancer.Refusef(loadbalancer.ReasonInvalidService,
			"project %s has no subnetwork %s in %s: correct the subnet annotation",
			subnet.Project, subnet.Name, subnet.Location())
	case class == cloudapi.Forbidden:
		// The reservation, which is the first write, will tell.
		return nil, nil
	case err != nil:
		return nil, EditError{fmt.Errorf("read subnetwork %s: %w", subnet.Name, err)}
	default:
		return found, nil
	}
}
