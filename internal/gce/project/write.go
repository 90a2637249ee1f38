package project

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const ipVersion6 = "IPV6"

func ipText(ip netip.Addr) string {
	if !ip.IsValid() {
		return ""
	}
	return ip.String()
}

// tierText always names a tier. The default is the project's, and GCE refuses Standard for anything internal.
func tierText(tier model.Tier) string { return string(cmp.Or(tier, model.Premium)) }

func (p *Project) writeAddress(ctx context.Context, action model.Action, address model.Address) error {
	api, project, region := p.api.Compute.Addresses, p.cfg.Project, p.cfg.Region
	if action.Op == model.Delete {
		return cloudapi.Write(ctx, p.api, api.Delete(project, region, address.Name))
	}
	if action.Op == model.Patch {
		return p.labelAddress(ctx, address)
	}
	body := &compute.Address{
		Name: address.Name, Description: address.Owner.Description(), Address: ipText(address.IP),
		NetworkTier: tierText(address.Tier), Subnetwork: address.Subnetwork.URL(),
	}
	if address.Internal {
		body.AddressType = schemeInternal
	}
	if address.Shareable {
		body.Purpose = purposeShared
	}
	if address.Family == model.IPv6 {
		setIPv6Fields(body, address)
	}
	return cloudapi.Write(ctx, p.api, api.Insert(project, region, body))
}

// setIPv6Fields follows the API, which takes different fields for a new range and for one that is named.
func setIPv6Fields(body *compute.Address, address model.Address) {
	if address.IP.IsValid() {
		body.PrefixLength = model.IPv6Bits
	} else {
		body.IpVersion = ipVersion6
	}
	switch {
	case address.Internal:
	case address.IP.IsValid():
		body.Subnetwork = ""
	default:
		body.Ipv6EndpointType = "NETLB"
	}
}

// labelAddress carries the other labels over, since setLabels replaces them all.
func (p *Project) labelAddress(ctx context.Context, address model.Address) error {
	api, project, region := p.api.Compute.Addresses, p.cfg.Project, p.cfg.Region
	return cloudapi.Rewrite(ctx, p.api, func(ctx context.Context) (*compute.AddressesSetLabelsCall, error) {
		live, err := cloudapi.Read(ctx, p.api, api.Get(project, region, address.Name).Fields("labels,labelFingerprint"))
		if err != nil {
			return nil, err
		}
		labels := map[string]string{}
		maps.Copy(labels, live.Labels)
		delete(labels, labelKeptBy)
		if address.KeptBy != "" {
			labels[labelKeptBy] = string(address.KeptBy)
		}
		body := &compute.RegionSetLabelsRequest{Labels: labels, LabelFingerprint: live.LabelFingerprint}
		return api.SetLabels(project, region, address.Name, body), nil
	})
}

func (p *Project) writeRule(ctx context.Context, action model.Action, rule model.ForwardingRule) error {
	api, project, region := p.api.Compute.ForwardingRules, p.cfg.Project, p.cfg.Region
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, region, rule.Name))
	case model.SetTarget:
		return cloudapi.Write(ctx, p.api,
			api.SetTarget(project, region, rule.Name, &compute.TargetReference{Target: rule.Target.URL()}))
	case model.SetLabels:
		return cloudapi.Rewrite(ctx, p.api, func(ctx context.Context) (*compute.ForwardingRulesSetLabelsCall, error) {
			live, err := cloudapi.Read(ctx, p.api, api.Get(project, region, rule.Name).Fields("labelFingerprint"))
			if err != nil {
				return nil, err
			}
			body := &compute.RegionSetLabelsRequest{Labels: rule.Labels, LabelFingerprint: live.LabelFingerprint}
			return api.SetLabels(project, region, rule.Name, body), nil
		})
	case model.Patch:
		body := &compute.ForwardingRule{
			AllowGlobalAccess: rule.GlobalAccess, ForceSendFields: []string{"AllowGlobalAccess"},
		}
		return cloudapi.Write(ctx, p.api, api.Patch(project, region, rule.Name, body))
	default:
		return cloudapi.Write(ctx, p.api, api.Insert(project, region, p.ruleBody(rule)))
	}
}

func (p *Project) ruleBody(rule model.ForwardingRule) *compute.ForwardingRule {
	body := &compute.ForwardingRule{
		Name:        rule.Name,
		Description: rule.Owner.Description(),
		IPAddress:   ipText(rule.IP),
		IPProtocol:  string(rule.Protocol),
		NetworkTier: tierText(rule.Tier),
	}
	if rule.Family == model.IPv6 {
		body.IpVersion, body.Subnetwork = ipVersion6, rule.Subnetwork.URL()
	}
	if rule.IP.Is6() && !rule.Internal {
		body.IPAddress = netip.PrefixFrom(rule.IP, model.IPv6Bits).String()
	}
	if !rule.Internal {
		body.PortRange = fmt.Sprintf("%d-%d", rule.Ports[0].First, rule.Ports[0].Last)
		if p.cfg.KeyOf(rule.Target).Kind == model.KindBackendService {
			body.LoadBalancingScheme, body.BackendService = schemeExternal, rule.Target.URL()
		} else {
			body.Target = rule.Target.URL()
		}
		return body
	}
	body.LoadBalancingScheme, body.BackendService = schemeInternal, rule.Target.URL()
	body.Network, body.Subnetwork = p.cfg.Network.URL(), rule.Subnetwork.URL()
	body.AllowGlobalAccess, body.AllPorts = rule.GlobalAccess, !rule.Listed
	if rule.Listed {
		for _, port := range rule.Ports.Each() {
			body.Ports = append(body.Ports, strconv.Itoa(int(port)))
		}
	}
	return body
}

func (p *Project) reference(vm model.VM) *compute.InstanceReference {
	link := cloudapi.Link{Project: p.cfg.Project, Scope: "zones/" + vm.Zone(), Collection: "instances", Name: vm.Name()}
	return &compute.InstanceReference{Instance: link.URL()}
}

func (p *Project) references(vms []model.VM) []*compute.InstanceReference {
	references := make([]*compute.InstanceReference, len(vms))
	for i, vm := range vms {
		references[i] = p.reference(vm)
	}
	return references
}

func (p *Project) writePool(ctx context.Context, action model.Action, pool model.TargetPool) error {
	api, project, region := p.api.Compute.TargetPools, p.cfg.Project, p.cfg.Region
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, region, pool.Name))
	case model.AddMembers:
		body := &compute.TargetPoolsAddInstanceRequest{Instances: p.references(action.Members)}
		return cloudapi.Write(ctx, p.api, api.AddInstance(project, region, pool.Name, body))
	case model.RemoveMembers:
		body := &compute.TargetPoolsRemoveInstanceRequest{Instances: p.references(action.Members)}
		return cloudapi.Write(ctx, p.api, api.RemoveInstance(project, region, pool.Name, body))
	case model.AttachCheck:
		body := &compute.TargetPoolsAddHealthCheckRequest{
			HealthChecks: []*compute.HealthCheckReference{{HealthCheck: pool.Check.URL()}},
		}
		return cloudapi.Write(ctx, p.api, api.AddHealthCheck(project, region, pool.Name, body))
	case model.DetachCheck:
		before, _ := action.Before.(model.TargetPool)
		body := &compute.TargetPoolsRemoveHealthCheckRequest{
			HealthChecks: []*compute.HealthCheckReference{{HealthCheck: before.Check.URL()}},
		}
		return cloudapi.Write(ctx, p.api, api.RemoveHealthCheck(project, region, pool.Name, body))
	default:
		body := &compute.TargetPool{
			Name: pool.Name, Description: pool.Owner.Description(), SessionAffinity: string(pool.Affinity),
		}
		if url := pool.Check.URL(); url != "" {
			body.HealthChecks = []string{url}
		}
		for _, vm := range pool.Members {
			body.Instances = append(body.Instances, p.reference(vm).Instance)
		}
		return cloudapi.Write(ctx, p.api, api.Insert(project, region, body))
	}
}

func (p *Project) writeGroup(ctx context.Context, action model.Action, group model.InstanceGroup) error {
	api, project := p.api.Compute.InstanceGroups, p.cfg.Project
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, group.Zone, group.Name))
	case model.AddMembers:
		body := &compute.InstanceGroupsAddInstancesRequest{Instances: p.references(action.Members)}
		return cloudapi.Write(ctx, p.api, api.AddInstances(project, group.Zone, group.Name, body))
	case model.RemoveMembers:
		body := &compute.InstanceGroupsRemoveInstancesRequest{Instances: p.references(action.Members)}
		return cloudapi.Write(ctx, p.api, api.RemoveInstances(project, group.Zone, group.Name, body))
	default:
		return cloudapi.Write(ctx, p.api, api.Insert(project, group.Zone, &compute.InstanceGroup{Name: group.Name}))
	}
}
