package doctor

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// A place is where a quota is listed. Some metrics are in two, and mean other resources in each.
type place int

const (
	inRegion place = iota
	inProject
	inNetworkProject
)

type quota struct {
	place  place
	metric string
	counts func(model.Resource) bool
	// optional says that a Service is served even if the quota is used up.
	optional bool
}

func quotas() []quota {
	ofKind := func(kinds ...model.Kind) func(model.Resource) bool {
		return func(r model.Resource) bool { return slices.Contains(kinds, r.Key().Kind) }
	}
	addresses := func(internal bool) func(model.Resource) bool {
		return func(r model.Resource) bool {
			address, isAddress := r.(model.Address)
			return isAddress && address.Internal == internal && (internal || address.Family == model.IPv4)
		}
	}
	externalRules := func(r model.Resource) bool {
		rule, isRule := r.(model.ForwardingRule)
		return isRule && !rule.Internal
	}
	externalIPv6 := func(r model.Resource) bool {
		address, isAddress := r.(model.Address)
		return isAddress && !address.Internal && address.Family == model.IPv6
	}
	backends := func(external bool) func(model.Resource) bool {
		return func(r model.Resource) bool {
			backend, isBackend := r.(model.BackendService)
			return isBackend && backend.External == external
		}
	}
	checks := ofKind(model.KindHealthCheck, model.KindHTTPHealthCheck, model.KindRegionHealthCheck)
	return []quota{
		{place: inRegion, metric: "STATIC_ADDRESSES", counts: addresses(false), optional: true},
		{place: inRegion, metric: "IN_USE_ADDRESSES", counts: addresses(false)},
		{place: inRegion, metric: "INTERNAL_ADDRESSES", counts: addresses(true)},
		{place: inRegion, metric: "EXTERNAL_NETWORK_LB_FORWARDING_RULES", counts: externalRules},
		{place: inRegion, metric: "REGIONAL_INTERNAL_LB_BACKEND_SERVICES", counts: backends(false)},
		{place: inRegion, metric: "REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES", counts: backends(true)},
		{place: inRegion, metric: "NETWORK_ENDPOINT_GROUPS", counts: ofKind(model.KindEndpointGroup)},
		{place: inRegion, metric: "STATIC_EXTERNAL_IPV6_ADDRESS_RANGES", counts: externalIPv6},
		{place: inRegion, metric: "INSTANCE_GROUPS", counts: ofKind(model.KindInstanceGroup)},
		{place: inProject, metric: "FORWARDING_RULES", counts: ofKind(model.KindForwardingRule)},
		{place: inProject, metric: "TARGET_POOLS", counts: ofKind(model.KindTargetPool)},
		{place: inProject, metric: "BACKEND_SERVICES", counts: ofKind(model.KindBackendService)},
		{place: inProject, metric: "HEALTH_CHECKS", counts: checks},
		{place: inNetworkProject, metric: "FIREWALLS", counts: ofKind(model.KindFirewall)},
	}
}

// checkQuotas compares the room in each quota with what the first start would create.
func (p Project) checkQuotas(ctx context.Context, created pending) *checkup.Check {
	check := checkup.New(CheckQuotas)
	check.Subject = fmt.Sprintf("of project %s and region %s", p.Config.Project, p.Config.Region)
	if !created.complete {
		check.Add(checkup.NotChecked, "what the first start would create is not known", "see the check "+CheckServices)
	}
	for _, at := range []place{inRegion, inProject, inNetworkProject} {
		if at == inNetworkProject && p.Config.UnmanagedFirewalls {
			continue
		}
		where, listed, err := p.readQuotas(ctx, at)
		if err != nil {
			check.Unreadable(fmt.Errorf("read the quotas of %s: %w", where, err))
		} else if len(listed) == 0 {
			check.Add(checkup.NotChecked, where+" lists no quotas", "look them up in the console, under IAM & Admin")
		}
		for _, q := range quotas() {
			if i := slices.IndexFunc(listed, q.is); q.place == at && i >= 0 {
				q.judge(check, where, listed[i], len(model.All(created.resources, q.counts)))
			}
		}
	}
	return check
}

func (q quota) is(listed *compute.Quota) bool { return listed.Metric == q.metric }

func (p Project) readQuotas(ctx context.Context, at place) (where string, listed []*compute.Quota, err error) {
	name := p.Config.Project
	if at == inRegion {
		where = "region " + p.Config.Region
		region, err := cloudapi.Read(ctx, p.API, p.API.Compute.Regions.Get(name, p.Config.Region).Fields("quotas"))
		if err != nil {
			return where, nil, err
		}
		return where, region.Quotas, nil
	}
	if at == inNetworkProject {
		name = p.Config.Network.Project
	}
	found, err := cloudapi.Read(ctx, p.API, p.API.Compute.Projects.Get(name).Fields("quotas"))
	if err != nil {
		return "project " + name, nil, err
	}
	return "project " + name, found.Quotas, nil
}

func (q quota) judge(check *checkup.Check, where string, listed *compute.Quota, needed int) {
	room := listed.Limit - listed.Usage
	if listed.Limit < 0 || room > float64(needed) {
		return
	}
	result, effect := checkup.Warning, "so a new Service may fail"
	switch {
	case q.optional:
		effect = "so a new Service gets an ephemeral IP, and an edit that must hold the IP waits"
	case needed > 0 && room < float64(needed):
		result, effect = checkup.Problem, "so that would fail"
	}
	check.Add(result,
		fmt.Sprintf("quota %s of %s has %.0f of %.0f in use and the first start needs %d more, %s",
			q.metric, where, listed.Usage, listed.Limit, needed, effect),
		"raise the quota, or free what holdfast orphans finds")
}
