package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

type serviceObstacles struct {
	Service   string         `json:"service"`
	Obstacles []gce.Obstacle `json:"obstacles"`
}

func (c *cli) planRollback(ctx context.Context, all, chosen []*v1.Service) (found bool, err error) {
	if c.onMetal(ctx) {
		return false, errors.New("--rollback is about the upstream GCE provider, and this cluster is on bare metal")
	}
	reconciler, err := c.openGCE(ctx, all)
	if err != nil {
		return false, err
	}
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(s *v1.Service) bool { return !lbclass.AsksAnyone(s) })
	results, err := forEach(ctx, chosen, parallelServices,
		func(ctx context.Context, service *v1.Service) (serviceObstacles, error) {
			if lbclass.Has(service) {
				return serviceObstacles{Service: nameOf(service), Obstacles: []gce.Obstacle{{
					Problem: "the upstream provider does not serve the class " + *service.Spec.LoadBalancerClass +
						", nor remove its finalizer",
					Remedy: "replace it with a Service without a class, or keep Holdfast for it",
				}}}, nil
			}
			obstacles, err := reconciler.Rollback(ctx, service)
			if _, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
				obstacles = []gce.Obstacle{
					{Problem: "it cannot be served as it is written: " + err.Error(), Remedy: "correct the Service"},
				}
			} else if err != nil && !errors.Is(err, gce.ErrElsewhere) {
				return serviceObstacles{}, fmt.Errorf("%s: %w", nameOf(service), err)
			}
			return serviceObstacles{Service: nameOf(service), Obstacles: obstacles}, nil
		})
	c.progress.stop()
	if err != nil {
		return false, err
	}
	results = slices.DeleteFunc(results, func(r serviceObstacles) bool { return len(r.Obstacles) == 0 })
	blocked := 0
	for _, result := range results {
		if slices.ContainsFunc(result.Obstacles, func(o gce.Obstacle) bool { return !o.Later }) {
			blocked++
		}
	}
	if c.output == outputJSON {
		return blocked > 0, printJSON(c.out, struct {
			Services []serviceObstacles `json:"services"`
		}{results})
	}

	for _, result := range results {
		c.out.line(heading, "%s", result.Service)
		for _, obstacle := range result.Obstacles {
			c.printObstacle(obstacle)
		}
		c.out.line(plain, "")
	}
	if blocked == 0 {
		c.out.line(good, "The upstream provider can take over %s without rebuilding any.",
			count(len(chosen), "Service"))
	} else {
		c.out.line(danger, "Put %d of %s right before going back.", blocked, count(len(chosen), "Service"))
	}
	return blocked > 0, nil
}

func (c *cli) printObstacle(obstacle gce.Obstacle) {
	colour, mark, when := caution, "", "first"
	if obstacle.Outage {
		colour, mark = danger, "  [STAYS DOWN]"
	}
	if obstacle.Later {
		colour, when = plain, "later"
	}
	c.out.line(colour, "  %s%s", obstacle.Problem, mark)
	c.out.line(plain, "      %s: %s", when, obstacle.Remedy)
}
