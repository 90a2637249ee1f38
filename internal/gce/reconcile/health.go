package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// A HealthSearch looks for one healthy back end of a Service. The API reports on one
// member of a pool, or one group of a backend service, in each call, so a search may take many steps.
type HealthSearch struct {
	// last is where a healthy back end was last found. The next search begins there.
	last string
	// tried holds where this search has found none.
	tried map[string]bool
}

// SearchHealth makes at most one call, and says whether it has. The verdict has no reason while the search goes on.
func (r *Reconciler) SearchHealth(
	ctx context.Context, base model.Base, search *HealthSearch,
) (verdict loadbalancer.Notice, called bool, err error) {
	target, found := r.project.TargetOf(base)
	if !found {
		search.tried = nil
		return loadbalancer.Noticef(loadbalancer.ReasonNoBackends, "The Service has no forwarding rule"), false, nil
	}
	if target == nil {
		return loadbalancer.Notice{}, false, fmt.Errorf("the forwarding rule of %s points at an unknown target", base)
	}
	serving := loadbalancer.Noticef(loadbalancer.ReasonServing, "A node passes the load balancer's health check")
	places := placesIn(target)
	if len(places) > 0 && model.CheckOf(target).Name == "" {
		serving.Message = "The target pool has no health check, so it sends to every node"
		return serving, false, nil
	}
	at := slices.Index(places, search.last)
	if at < 0 || search.tried[search.last] {
		at = slices.IndexFunc(places, func(place string) bool { return !search.tried[place] })
	}
	if at < 0 {
		search.tried = nil
		return r.noHealthyNode(target, len(places))
	}
	healthy, err := r.project.Healthy(ctx, onlyPlace(target, at))
	switch {
	case err != nil:
		// The next search begins elsewhere, in case it is only this zone that fails.
		search.last, search.tried = places[(at+1)%len(places)], nil
		return loadbalancer.Notice{}, true, fmt.Errorf("read the health of %s: %w", places[at], err)
	case len(healthy) > 0:
		search.last, search.tried = places[at], nil
		return serving, true, nil
	case search.tried == nil:
		search.tried = map[string]bool{}
	}
	search.tried[places[at]] = true
	return loadbalancer.Notice{}, true, nil
}

func (r *Reconciler) noHealthyNode(target model.Resource, places int) (loadbalancer.Notice, bool, error) {
	key := target.Key()
	if backend, isBackend := target.(model.BackendService); isBackend {
		for _, group := range backend.Groups {
			if r.project.Unreadable(group.Zone) {
				return loadbalancer.Notice{}, false, fmt.Errorf("zone %s does not answer", group.Zone)
			}
		}
	}
	if places == 0 {
		return loadbalancer.Noticef(loadbalancer.ReasonNoBackends, "The %s %s has no member", key.Kind, key), false, nil
	}
	check, cause := r.cfg.KeyOf(model.CheckOf(target)), "kube-proxy does not answer on port 10256"
	if live, _ := r.project.Get(check).(model.HealthCheck); check.Base() != "" && live.Port != planner.NodeCheckPort {
		cause = "no node has a ready pod, which externalTrafficPolicy Local needs"
	}
	return loadbalancer.Noticef(loadbalancer.ReasonNoBackends,
		"No node passes %s %s. Either %s, or a firewall drops the probes", check.Kind, check, cause), false, nil
}

// placesIn names the members of a pool, or the groups of a backend service.
func placesIn(target model.Resource) []string {
	var places []string
	for _, vm := range model.MembersOf(target) {
		places = append(places, string(vm))
	}
	backend, _ := target.(model.BackendService)
	for _, group := range backend.Groups {
		places = append(places, group.String())
	}
	return places
}

// onlyPlace cuts a target down to one member or group.
func onlyPlace(target model.Resource, at int) model.Resource {
	if backend, isBackend := target.(model.BackendService); isBackend {
		backend.Groups = backend.Groups[at : at+1]
		return backend
	}
	return model.WithMembers(target, model.MembersOf(target)[at:at+1])
}
