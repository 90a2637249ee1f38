package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

// orEndpointGroups is a further cure for what only instance groups suffer from.
const orEndpointGroups = ", or give the internal Services the annotation holdfast-lb.io/backend: endpoint-groups"

// onEndpointGroups goes by the Service alone. A live one that names no backend counts as classic, unless it has IPv6.
func onEndpointGroups(cfg model.Config, service *v1.Service) bool {
	spec := planner.Nothing(cfg, service)
	if spec.NamedBackend == "" && spec.Published.IsValid() {
		return spec.IPv6.Published.IsValid()
	}
	settled := spec.WithBackend(cfg, nil)
	return settled.UsesEndpointGroups()
}

// needsEndpointGroups reports whether any Service has them, or the next one would.
func needsEndpointGroups(file *config.File, services []*v1.Service) bool {
	byDefault := file != nil && file.DefaultBackend == model.EndpointGroups
	return byDefault || slices.ContainsFunc(services, func(service *v1.Service) bool {
		return lbclass.AsksAnyone(service) && onEndpointGroups(model.Config{}, service)
	})
}

// forInstanceGroups is the result of a fault that only classic internal load balancers suffer from.
func (p Project) forInstanceGroups() checkup.Result {
	p.Services = slices.DeleteFunc(slices.Clone(p.Services), func(service *v1.Service) bool {
		return onEndpointGroups(p.Config, service)
	})
	return p.forInternal()
}
