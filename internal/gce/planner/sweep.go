package planner

import (
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// sweep removes whatever is not wanted, users before what they use. With
// nothing wanted, that is the deletion of the balancer.
func (t *transition) sweep() {
	t.removeOwn(t.everythingSoFar(), model.KindForwardingRule)
	rulesGone := t.everythingSoFar()
	t.removeOwn(rulesGone, model.KindTargetPool, model.KindBackendService)
	for _, key := range t.Config.SharedKeys() {
		if key.Kind == model.KindBackendService && t.state.Has(key) && t.unused(key) {
			t.removeShared(key, key, rulesGone)
		}
	}
	t.eachFamily(func() { t.releaseAddresses(rulesGone) })

	targetsGone := slices.Concat(rulesGone, t.stepsOnKinds(model.KindTargetPool, model.KindBackendService))
	t.removeOwn(targetsGone, model.KindFirewall, model.KindHTTPHealthCheck)
	t.sweepEndpointGroups(targetsGone)
	t.sweepGroups(targetsGone)
	for _, kind := range []model.Kind{model.KindHTTPHealthCheck, model.KindHealthCheck} {
		t.sweepNodeCheck(t.Config.NodeCheck(kind), targetsGone)
	}
	t.removeOwn(slices.Concat(targetsGone, t.stepsOnKinds(model.KindInstanceGroup)), model.KindHealthCheck)
	t.postponeCheckDeletions()
}

func (t *transition) whyUnwanted() string {
	if t.Spec.Absent {
		return "the Service needs no balancer"
	}
	return "no longer needed"
}

// removeOwn also removes the resources of a predecessor whose IP the Service has claimed.
func (t *transition) removeOwn(after []stepID, kinds ...model.Kind) {
	for _, key := range t.state.Keys() {
		switch {
		case !slices.Contains(kinds, key.Kind), t.wanted.Has(key):
		case t.owns(t.state[key]):
			t.remove(key, t.whyUnwanted(), after...)
		case t.takesOver(key.Base()):
			t.remove(key, "it belongs to an earlier Service of this name", after...)
		}
	}
}

// unused reports whether no one will use a shared resource after this plan.
func (t *transition) unused(key model.Key) bool {
	return !t.wanted.Has(key) && !slices.ContainsFunc(t.Observed.Users[key], func(user model.Key) bool {
		_, changed := t.last[user]
		return !changed || t.state.Has(user)
	})
}

func (t *transition) removeShared(key, guard model.Key, after []stepID) {
	t.remove(key, "its last user is gone", after...).Action.Guard = guard
}

// sweepNodeCheck removes a shared check, its firewall first. A firewall that
// is there without its check was left by upstream, and stays until a deletion.
func (t *transition) sweepNodeCheck(check model.Key, after []stepID) {
	if !t.unused(check) {
		return
	}
	firewall := model.ProbeFirewall(check)
	if t.state.Has(firewall) && (t.state.Has(check) || t.Spec.Absent) {
		t.removeShared(firewall, check, after)
	}
	// The check stays while a failing zone may have a group, because it is how a later plan finds that group.
	groupsWait := check.Kind == model.KindHealthCheck && !t.Config.UnmanagedGroups &&
		len(t.unusedGroups())+len(t.Observed.NeverRead) > 0
	if t.state.Has(check) && !groupsWait {
		t.removeShared(check, check, slices.Concat(after, t.stepsOn(firewall), t.stepsOnKinds(model.KindInstanceGroup)))
	}
}

func (t *transition) unusedGroups() []model.InstanceGroup {
	return slices.DeleteFunc(t.ownGroupsIn(t.state), func(g model.InstanceGroup) bool {
		return g.NamedPorts || !t.unused(g.Key())
	})
}

// sweepGroups removes the instance groups with the last internal balancer. ingress-gce
// makes them too, so an external Service needs evidence that such a balancer was ours.
func (t *transition) sweepGroups(after []stepID) {
	shared := t.Config.NodeCheck(model.KindHealthCheck)
	wasOurs := t.state.Has(t.Spec.Base.Key(model.KindHealthCheck)) || t.state.Has(shared) && t.unused(shared)
	if t.Config.UnmanagedGroups || t.Spec.Members != model.KindInstanceGroup && !wasOurs {
		return
	}
	for _, group := range t.unusedGroups() {
		if !t.unreadable(group.Zone) && !t.Observed.Busy[group.Key()] {
			t.removeShared(group.Key(), group.Key(), after)
		}
	}
}

// postponeCheckDeletions leaves internal checks to the next plan when this one
// takes a backend service off the groups. Two Services that leave at once each see the
// other using the groups, and the check makes the slower one look again.
func (t *transition) postponeCheckDeletions() {
	removes := func(s step, kind model.Kind) bool { return s.Action.Op == model.Delete && s.Kind == string(kind) }
	if slices.ContainsFunc(t.steps,
		func(s step) bool { return removes(s, model.KindBackendService) || swapsGroups(s) }) {
		for id, s := range t.steps {
			t.steps[id].Tentative = s.Tentative || removes(s, model.KindHealthCheck)
		}
	}
}

// releaseAddresses releases the Service's spare reservations, and that of a deleted
// Service on an IP which this one is leaving. Another Service or a VM keeps either.
func (t *transition) releaseAddresses(after []stepID) {
	leaving := []netip.Addr{t.Spec.Published}
	for _, rule := range t.ownRules() {
		leaving = append(leaving, rule.IP)
	}
	for _, address := range model.All(t.state, func(a model.Address) bool { return !t.wanted.Has(a.Key()) }) {
		key := address.Key()
		stillRuled := slices.ContainsFunc(t.rulesOn(address.IP), func(rule model.ForwardingRule) bool {
			return t.state.Has(rule.Key())
		})
		switch {
		case !t.ofFamily(address), address.IP == t.front.ip, stillRuled && t.othersNeed(address.IP), address.Occupied():
		case len(t.Observed.Peers[address.IP]) > 0, address.KeptBy != "":
		case t.owns(address):
			t.remove(key, t.whyUnwanted(), after...)
		case t.Observed.Abandoned[key] && !stillRuled && (t.Spec.Absent || slices.Contains(leaving, address.IP)):
			t.remove(key, "its Service and its last user are gone", after...)
		}
	}
}

// PlanUnused deletes the shared resources that no Service uses. With groups, an
// internal balancer of ours is known to have left the instance groups.
func PlanUnused(in Input, groups bool) Result {
	in.Spec.Absent = true
	in.Spec.setScheme(schemeOf(groups))
	result := planDeletion(in)
	if groups && len(in.Observed.Unreadable)+len(in.Observed.Busy) > 0 {
		result.RetryAfter = time.Minute
	}
	return result
}

// PlanRelease deletes a reservation whose Service is gone, unless something uses or names its IP.
func PlanRelease(in Input) Result {
	in.Spec.Absent = true
	t := newTransition(in, model.Resources{}, choices{Input: in.forFamily(model.IPv4)})
	t.eachFamily(func() { t.releaseAddresses(nil) })
	return Result{Steps: t.steps}
}
