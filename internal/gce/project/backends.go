package project

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const zonalAffinityOff = "ZONAL_AFFINITY_DISABLED"

func (n *normaliser) backend(b *compute.BackendService) (model.Resource, error) {
	backend := model.BackendService{
		Name: b.Name, Description: b.Description, Protocol: model.ParseProtocol(b.Protocol),
		Affinity: affinityOf(b.SessionAffinity), Check: n.link(b.HealthChecks...),
		Weighted: strings.HasPrefix(b.LocalityLbPolicy, "WEIGHTED_"),
	}
	base, scheme := backend.Key().Base(), schemeInternal
	if backend.Key() == base.ExternalBackend() {
		scheme = schemeExternal
	}
	if cmp.Or(b.LoadBalancingScheme, schemeExternal) != scheme {
		backend.Name = n.foreignName(backend.Key())
	} else if base != "" {
		backend.External, backend.Managed = scheme == schemeExternal, model.ParseManaged(b.Description)
	}
	if b.ConnectionDraining != nil {
		backend.Draining = time.Duration(b.ConnectionDraining.DrainingTimeoutSec) * time.Second
	}
	if b.LogConfig != nil && b.LogConfig.Enable {
		backend.Logging, backend.SampleRate = true, b.LogConfig.SampleRate
	}
	if policy := b.NetworkPassThroughLbTrafficPolicy; policy != nil && policy.ZonalAffinity != nil {
		backend.PreferZone = cmp.Or(policy.ZonalAffinity.Spillover, zonalAffinityOff) != zonalAffinityOff
	}
	for _, attached := range b.Backends {
		if key, ours := n.managedGroup(base, attached.Group); ours {
			backend.Groups = append(backend.Groups, key)
		} else {
			backend.HasOthers = true
		}
	}
	backend.Groups = model.KeySet(backend.Groups)
	return backend, nil
}

// managedGroup reports whether a link is to one of the cluster's instance groups or the Service's endpoint groups.
func (n *normaliser) managedGroup(base model.Base, link string) (model.Key, bool) {
	key := n.cfg.KeyOf(n.link(link))
	if key.Kind == model.KindEndpointGroup {
		return key, base != "" && key.Base() == base
	}
	return key, key.Kind == model.KindInstanceGroup && n.cfg.IsClusterGroup(key.Name)
}

func (p *Project) writeBackend(ctx context.Context, action model.Action, backend model.BackendService) error {
	api, project, region := p.api.Compute.RegionBackendServices, p.cfg.Project, p.cfg.Region
	before, _ := action.Before.(model.BackendService)
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, region, backend.Name))
	case model.Insert:
		body := p.backendBody(before, backend, nil)
		body.Name, body.Description, body.LoadBalancingScheme = backend.Name, backend.Record(), schemeInternal
		if backend.External {
			body.LoadBalancingScheme = schemeExternal
		}
		return cloudapi.Write(ctx, p.api, api.Insert(project, region, body))
	default:
		return cloudapi.Rewrite(ctx, p.api, func(ctx context.Context) (*compute.RegionBackendServicesPatchCall, error) {
			live, err := cloudapi.Read(ctx, p.api,
				api.Get(project, region, backend.Name).Fields("fingerprint,backends"))
			if err != nil {
				return nil, err
			}
			body := p.backendBody(before, backend, live.Backends)
			body.Fingerprint, body.ForceSendFields = live.Fingerprint, []string{"Backends"}
			return api.Patch(project, region, backend.Name, body), nil
		})
	}
}

// backendBody holds the managed fields. A patch replaces the list of groups
// whole, so live entries are carried over with the operator's settings.
func (p *Project) backendBody(before, backend model.BackendService, live []*compute.Backend) *compute.BackendService {
	body := changedSettings(before, backend)
	body.Protocol, body.SessionAffinity = string(backend.Protocol), string(backend.Affinity)
	body.HealthChecks = []string{backend.Check.URL()}
	n, missing := newNormaliser(p.cfg), slices.Clone(backend.Groups)
	for _, attached := range live {
		key, ours := n.managedGroup(backend.Key().Base(), attached.Group)
		if !ours || slices.Contains(backend.Groups, key) {
			body.Backends = append(body.Backends, attached)
			missing = slices.DeleteFunc(missing, func(wanted model.Key) bool { return wanted == key })
		}
	}
	for _, key := range missing {
		body.Backends = append(body.Backends, &compute.Backend{Group: p.cfg.Link(key).URL()})
	}
	return body
}

// changedSettings leaves out the settings that stay, since the model lacks details that an operator may have set.
func changedSettings(before, after model.BackendService) *compute.BackendService {
	body := &compute.BackendService{}
	if !slices.Equal(before.Managed, after.Managed) {
		body.Description = after.Record()
	}
	// A new backend service may have been asked for no draining, which need not be the server's default.
	if before.Draining != after.Draining || before.Name == "" && len(after.Managed) > 0 {
		body.ConnectionDraining = &compute.ConnectionDraining{
			DrainingTimeoutSec: int64(after.Draining / time.Second), ForceSendFields: []string{"DrainingTimeoutSec"},
		}
	}
	switch {
	case before.Logging && !after.Logging:
		// The API refuses the other fields without enable.
		body.LogConfig = &compute.BackendServiceLogConfig{
			ForceSendFields: []string{"Enable"}, NullFields: []string{"SampleRate", "OptionalMode", "OptionalFields"},
		}
	case before.Logging != after.Logging || before.SampleRate != after.SampleRate:
		body.LogConfig = &compute.BackendServiceLogConfig{
			Enable: true, SampleRate: after.SampleRate, ForceSendFields: []string{"SampleRate"},
		}
	}
	if before.Weighted != after.Weighted {
		body.LocalityLbPolicy = "MAGLEV"
		if after.Weighted {
			body.LocalityLbPolicy = "WEIGHTED_MAGLEV"
		}
	}
	if before.PreferZone != after.PreferZone {
		affinity := &compute.BackendServiceNetworkPassThroughLbTrafficPolicyZonalAffinity{Spillover: zonalAffinityOff}
		if after.PreferZone {
			affinity.Spillover = "ZONAL_AFFINITY_SPILL_CROSS_ZONE"
		}
		body.NetworkPassThroughLbTrafficPolicy = &compute.BackendServiceNetworkPassThroughLbTrafficPolicy{
			ZonalAffinity: affinity,
		}
	}
	return body
}
