package planner

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// UpstreamFinalizers are the upstream provider's. A Service that has one
// cannot be deleted until its successor removes it.
func UpstreamFinalizers() []string {
	return []string{"gke.networking.io/l4-netlb-v1", "gke.networking.io/l4-ilb-v1"}
}

// BelongsElsewhere reports whether the Service is another controller's. A
// balancer that already exists in our shape stays ours whatever the Service
// says, because ingress-gce keeps away from it.
func BelongsElsewhere(cfg model.Config, service *v1.Service, observed model.Observed) bool {
	want := identify(cfg, service)
	has := func(finalizers ...string) bool {
		return slices.ContainsFunc(service.Finalizers, func(f string) bool { return slices.Contains(finalizers, f) })
	}
	var marked, inOurShape, inTheirShape bool
	for key, resource := range observed.Resources {
		if key.Base() != want.Base {
			continue
		}
		switch r := resource.(type) {
		case model.Address:
			marked = marked || r.Owner == want.Owner
		case model.Pool:
			marked, inOurShape = marked || r.Owner == want.Owner, true
		case model.Rule:
			marked = marked || r.Owner == want.Owner
			if r.Internal {
				inOurShape = true
			} else if cfg.KeyOf(r.Target).Kind == model.KindBackend {
				inTheirShape = true
			}
		default:
			// ingress-gce can give only a rule or an address one of these names.
			inOurShape = true
		}
	}
	switch {
	case service.Spec.LoadBalancerClass != nil:
		return !marked
	case has(UpstreamFinalizers()...):
		return false
	case inTheirShape:
		return true
	case marked || inOurShape:
		return false
	case want.Internal:
		return cfg.HandOverInternal || has("gke.networking.io/l4-ilb-v2")
	default:
		return cfg.HandOverExternal || service.Annotations[annotationIngressGCE] == "enabled" ||
			has("gke.networking.io/l4-netlb-v2", "gke.networking.io/l4-netlb-v3")
	}
}
