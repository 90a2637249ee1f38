package reconcile

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// RecoverClusterID returns the cluster ID that the Services' live resources were made with, or "".
// If they differ, the one that most of the resources have wins, since that disturbs the fewest.
func RecoverClusterID(
	ctx context.Context, cfg model.Config, api *cloudapi.Client, services []*v1.Service,
) (string, error) {
	bases := map[model.Base]bool{}
	for _, service := range services {
		if service.Spec.Type == v1.ServiceTypeLoadBalancer || len(service.Finalizers) > 0 {
			bases[model.BaseOf(service.UID)] = true
		}
	}
	if len(bases) == 0 {
		return "", nil
	}
	counts, err := project.CountClusterIDs(ctx, cfg, api, bases)
	var best string
	for id, count := range counts {
		if count > counts[best] || count == counts[best] && id < best {
			best = id
		}
	}
	return best, err
}
