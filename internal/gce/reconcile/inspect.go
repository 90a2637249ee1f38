package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// The methods in this file write nothing. Call Reload first.

// look runs a plan function on what a sync of the Service would observe.
func (r *Reconciler) look(ctx context.Context, request Request, plan planFunc) (planner.Result, error) {
	request.Reloaded = true
	s, invalid := r.begin(request)
	s.readOnly = true
	return s.plan(ctx, func(in planner.Input) (planner.Result, error) {
		// Only now, because another controller's Service is not ours to judge.
		if invalid != nil {
			return planner.Result{}, invalid
		}
		return plan(in)
	})
}

// Rollback returns what must be put right before the upstream provider takes the Service over.
func (r *Reconciler) Rollback(ctx context.Context, service *v1.Service) (obstacles []planner.Obstacle, err error) {
	_, err = r.look(ctx, Request{Service: service}, func(in planner.Input) (planner.Result, error) {
		obstacles = planner.Rollback(in)
		return planner.Result{}, nil
	})
	return obstacles, err
}

// Describe returns the Service's balancer from its IP down to the nodes. A
// pool's health costs one read for each member, so it is left out beyond maxReads.
func (r *Reconciler) Describe(
	ctx context.Context, service *v1.Service, maxReads int,
) (loadbalancer.Description, error) {
	d := describer{Reconciler: r, maxReads: maxReads, healthy: map[model.Key][]model.VM{}}
	_, err := r.look(ctx, Request{Service: service, Delete: true}, func(in planner.Input) (planner.Result, error) {
		d.live, d.unreadable = in.Observed.Resources, in.Observed.Unreadable
		return planner.Result{}, nil
	})
	var description loadbalancer.Description
	for _, rule := range model.All(d.live, func(rule model.ForwardingRule) bool {
		return rule.Key().Base() == model.BaseOf(service.UID)
	}) {
		if err == nil {
			err = d.readHealth(ctx, r.cfg.KeyOf(rule.Target))
		}
		at := slices.IndexFunc(description.IPs, func(ip loadbalancer.Part) bool { return ip.Name == rule.IP.String() })
		if at < 0 {
			at, description.IPs = len(description.IPs), append(description.IPs, d.ip(rule))
		}
		description.IPs[at].Parts = append(description.IPs[at].Parts, d.rule(rule))

		target := r.cfg.KeyOf(rule.Target)
		description.Backends = len(d.members(target))
		if healthy, read := d.healthy[target]; read && len(d.unknownGroups(target)) == 0 {
			description.Healthy = new(len(healthy))
		}
	}
	return description, err
}

type describer struct {
	*Reconciler
	live       model.Resources
	unreadable []string
	maxReads   int
	healthy    map[model.Key][]model.VM
}

func (d describer) members(target model.Key) []model.VM {
	members := model.MembersOf(d.live[target])
	backend, _ := model.Find[model.BackendService](d.live, target)
	for _, group := range backend.Groups {
		members = model.Set(members, model.MembersOf(d.live[group]))
	}
	return members
}

// unknownGroups returns a backend service's groups in the zones that do not answer.
func (d describer) unknownGroups(target model.Key) []model.Key {
	backend, _ := model.Find[model.BackendService](d.live, target)
	return slices.DeleteFunc(slices.Clone(backend.Groups), func(group model.Key) bool {
		return !slices.Contains(d.unreadable, group.Zone)
	})
}

func (d describer) readHealth(ctx context.Context, target model.Key) (err error) {
	if _, read := d.healthy[target]; read || !d.live.Has(target) || len(model.MembersOf(d.live[target])) > d.maxReads {
		return nil
	}
	d.healthy[target], err = d.project.Healthy(ctx, d.live[target])
	if err != nil {
		return fmt.Errorf("read the health of %s %s: %w", target.Kind, target, err)
	}
	return nil
}

func (d describer) ip(rule model.ForwardingRule) loadbalancer.Part {
	part := loadbalancer.Part{Kind: "IP", Name: rule.IP.String(), Detail: "ephemeral"}
	for _, address := range model.All(d.live, func(a model.Address) bool { return a.IP == rule.IP }) {
		part.Detail = "reserved as " + address.Name
	}
	if rule.Internal {
		part.Detail += ", internal"
	} else {
		part.Detail += ", " + strings.ToLower(string(rule.Tier)) + " tier"
	}
	return part
}

func (d describer) rule(rule model.ForwardingRule) loadbalancer.Part {
	key := d.cfg.KeyOf(rule.Target)
	target := loadbalancer.Part{Kind: string(key.Kind), Name: rule.Target.Name}
	var checkKey model.Key
	switch t := d.live[key].(type) {
	case model.TargetPool:
		target.Detail, checkKey = "affinity "+string(t.Affinity), d.cfg.KeyOf(t.Check)
	case model.BackendService:
		target.Detail, checkKey = "affinity "+string(t.Affinity), d.cfg.KeyOf(t.Check)
	default:
		target.Kind, target.Detail, target.Fault = "target", "not this Service's", true
	}
	if check, found := model.Find[model.HealthCheck](d.live, checkKey); found {
		target.Parts = append(target.Parts, loadbalancer.Part{
			Kind: string(checkKey.Kind), Name: check.Name, Detail: fmt.Sprintf("port %d, %s", check.Port, check.Path),
		})
	}
	for _, group := range d.unknownGroups(key) {
		target.Parts = append(target.Parts, loadbalancer.Part{
			Kind: string(group.Kind), Name: group.Name, Detail: group.Zone + " does not answer", Fault: true,
		})
	}
	for _, vm := range d.members(key) {
		node := loadbalancer.Part{Kind: "node", Name: vm.Name(), Detail: vm.Zone()}
		if healthy, read := d.healthy[key]; slices.Contains(healthy, vm) {
			node.Detail += ", healthy"
		} else if read {
			node.Detail, node.Fault = node.Detail+", unhealthy", true
		}
		target.Parts = append(target.Parts, node)
	}
	return loadbalancer.Part{
		Kind:   string(model.KindForwardingRule),
		Name:   rule.Name,
		Detail: fmt.Sprintf("%s %s", rule.Protocol, rule.Ports),
		Parts:  []loadbalancer.Part{target},
	}
}
