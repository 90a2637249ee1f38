package doctor

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Project is a cluster's place in GCE.
type Project struct {
	Config  model.Config
	API     *cloudapi.Client
	Cluster project.Cluster
	// Services are those that the controller would look after.
	Services []*v1.Service
}

// ProjectChecks names the checks that Check returns, in order.
func ProjectChecks() []string {
	return []string{CheckQuotas, CheckNodes, CheckGroups, CheckSubnets, CheckServices}
}

// Check runs the checks that read the Compute API.
func (p Project) Check(ctx context.Context) []*checkup.Check {
	vms := inventory.New(p.API, p.Config, false)
	services, steps := p.checkServices(ctx, reconcile.New(p.Config, p.API, vms, p.Cluster))
	nodes := p.lookUpNodes(ctx, vms)
	return []*checkup.Check{
		p.checkQuotas(ctx, steps), p.checkNodes(nodes), p.checkGroups(ctx, nodes), p.checkSubnets(ctx, nodes), services,
	}
}

// forInternal is the result of a fault that only internal load balancers suffer from.
func (p Project) forInternal() checkup.Result {
	if slices.ContainsFunc(p.Services, func(service *v1.Service) bool {
		spec := planner.Nothing(p.Config, service)
		return spec.IsInternal()
	}) {
		return checkup.Problem
	}
	return checkup.Warning
}
