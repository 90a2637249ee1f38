package planner

import (
	"cmp"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// WithBackend returns the Spec with its backend settled: the one that the
// annotation names, else the live balancer's, else the one for a new Service.
func (s *Spec) WithBackend(cfg model.Config, live model.Resources) Spec {
	spec, forNew := *s, cmp.Or(cfg.DefaultBackend, model.Classic)
	switch {
	case s.Base == "":
		// The Spec is for the shared resources, which only classic balancers have.
		return spec
	case cfg.RollbackSafe, cfg.LegacyNetwork:
		forNew = model.Classic
	case s.Has(model.IPv6):
		forNew = model.EndpointGroups
	}
	spec.Backend = cmp.Or(s.NamedBackend, liveBackend(cfg, s.Base, live), forNew)
	spec.setScheme(s.Scheme)
	return spec
}

// UsesEndpointGroups reports whether the settled backend is that.
func (s *Spec) UsesEndpointGroups() bool { return s.Backend == model.EndpointGroups }

// liveBackend returns the backend that a Service's traffic goes to, or that was being built. It is "" for a new one.
func liveBackend(cfg model.Config, base model.Base, live model.Resources) model.Backend {
	own := live.Of(base)
	for _, rule := range model.All(own, func(model.ForwardingRule) bool { return true }) {
		if backend := backendOf(cfg, rule, live); backend != "" {
			return backend
		}
	}
	var found model.Backend
	for key, resource := range own {
		if model.ShowsEndpointGroups(resource) {
			return model.EndpointGroups
		}
		if key.Kind != model.KindAddress && key.Kind != model.KindFirewall {
			found = model.Classic
		}
	}
	return found
}

// backendOf returns the backend that a rule leads to, or "" if its target does not show that.
func backendOf(cfg model.Config, rule model.ForwardingRule, live model.Resources) model.Backend {
	key := cfg.KeyOf(rule.Target)
	backend, _ := model.Find[model.BackendService](live, key)
	switch {
	case key.Kind == model.KindTargetPool, backend.Has(model.KindInstanceGroup):
		return model.Classic
	case key == rule.Key().Base().ExternalBackend():
		return model.EndpointGroups
	case key.Base() == rule.Key().Base() && model.ShowsEndpointGroups(backend):
		return model.EndpointGroups
	default:
		return ""
	}
}

// changesBackend reports whether some of the Service's traffic goes to the other backend now.
func (in Input) changesBackend() bool {
	return len(model.All(in.everything(), in.leadsToOtherBackend)) > 0
}

func (in Input) leadsToOtherBackend(rule model.ForwardingRule) bool {
	return in.owns(rule) && cmp.Or(backendOf(in.Config, rule, in.live()), in.Spec.Backend) != in.Spec.Backend
}

func checkBackendName(annotations map[string]string) error {
	if named := model.Backend(plain(annotations[annotationBackend])); named != "" && !named.Valid() {
		return invalid("annotation %s is %q: write %s or %s",
			annotationBackend, annotations[annotationBackend], model.EndpointGroups, model.Classic)
	}
	return nil
}

// withChosenBackend gives the Spec its backend, and leaves out what that backend cannot do.
func (in Input) withChosenBackend() Input {
	spec := in.Spec.WithBackend(in.Config, in.live())
	spec.Notices = slices.Clone(spec.Notices)
	switch {
	case spec.Absent:
	case spec.UsesEndpointGroups():
		if spec.ShareBackend {
			spec.ignore("annotation %s has no effect with backend %s", annotationShare, model.EndpointGroups)
		}
		spec.ShareBackend = false
	default:
		spec.ignoreAll(spec.Settings.annotations(), "has no effect with backend classic: "+optIn)
		spec.Settings = Settings{}
		if spec.admitsNobody() {
			spec.Sources = nil
		}
	}
	in.Spec = spec
	return in
}

const optIn = "set annotation " + annotationBackend + " to " + string(model.EndpointGroups) + ", which keeps the IP"

// checkBackend refuses what the backend cannot serve. It takes IPv6 out of a classic balancer's families.
func (in *Input) checkBackend() error {
	spec := &in.Spec
	isIPv6 := func(rule model.ForwardingRule) bool { return rule.Family == model.IPv6 }
	mixed := model.All(in.live(), func(backend model.BackendService) bool {
		return in.owns(backend) && backend.HasOthers && in.hasOtherGroups(backend)
	})
	switch {
	case len(mixed) > 0 && spec.IsInternal():
		return loadbalancer.Refusef(loadbalancer.ReasonForeignTarget,
			"backend service %s has groups that someone else has added, and cannot mix kinds of group: "+
				"remove those, or undo the change of annotation %s", mixed[0].Name, annotationBackend)
	case spec.UsesEndpointGroups():
		return in.checkEndpointGroups()
	case !spec.Has(model.IPv6):
	case slices.ContainsFunc(in.ownRules(), isIPv6):
		return invalid("backend %s cannot carry IPv6: take IPv6 out of spec.ipFamilies first", model.Classic)
	case !spec.Has(model.IPv4) && in.Config.RollbackSafe:
		return errRollbackSafe()
	case !spec.Has(model.IPv4):
		return invalid("spec.ipFamilies has only IPv6, which backend %s cannot carry: %s", model.Classic, optIn)
	case spec.IPv6.Requested.IsValid():
		return invalid("spec.loadBalancerIP is an IPv6 address, which backend %s cannot carry: %s", model.Classic,
			optIn)
	case spec.Sources == nil:
		return noRange("the list of source ranges", model.IPv4.String())
	default:
		spec.Families = []model.Family{model.IPv4}
		spec.ignore("spec.ipFamilies has IPv6, which is ignored because backend %s is IPv4 only: %s", model.Classic,
			optIn)
	}
	return nil
}

func (in Input) checkEndpointGroups() error {
	switch {
	case in.Config.LegacyNetwork:
		return invalid("backend %s needs subnetworks, and the network is a legacy one: use %s",
			model.EndpointGroups, model.Classic)
	case in.Spec.Has(model.IPv6) && in.Spec.Tier == model.Standard:
		return invalid("GCE has IPv6 balancers in tier Premium only: remove annotation %s, "+
			"or take IPv6 out of spec.ipFamilies", annotationTier)
	case in.Spec.Local && in.Endpoints.Problem != "" && in.changesBackend():
		// Until the first probes, the new backend service would also send to the nodes without a pod.
		return loadbalancer.Refusef(loadbalancer.ReasonPermissionDenied,
			"a Service with policy Local cannot move to backend %s without its EndpointSlices: %s",
			model.EndpointGroups, in.Endpoints.Problem)
	case in.Config.RollbackSafe && in.beginsEndpointGroups():
		return errRollbackSafe()
	default:
		return nil
	}
}

func errRollbackSafe() error {
	return loadbalancer.Refusef(loadbalancer.ReasonRollbackRefused,
		"the Service needs backend %s, which the upstream provider cannot take over, and gce.conf sets rollback-safe: "+
			"undo the change, or lift that setting", model.EndpointGroups)
}

// beginsEndpointGroups reports whether the Service is to have endpoint groups, and no rule leads to any yet.
func (in Input) beginsEndpointGroups() bool {
	return in.Spec.UsesEndpointGroups() && !slices.ContainsFunc(in.ownRules(), func(rule model.ForwardingRule) bool {
		return backendOf(in.Config, rule, in.live()) != model.Classic
	})
}

// backendNotices says what the backend, or a change of it, does not promise.
func (in Input) backendNotices() []loadbalancer.Notice {
	var notices []loadbalancer.Notice
	if in.beginsEndpointGroups() {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonRollbackUnsafe,
			"The upstream provider cannot take over backend %s. Before going back to it, run holdfast plan --rollback",
			model.EndpointGroups))
	}
	if in.Spec.UsesEndpointGroups() && in.Spec.Local && in.Endpoints.Problem != "" {
		notices = append(notices, loadbalancer.Noticef(loadbalancer.ReasonPermissionDenied,
			"Every node is a member, because the EndpointSlices cannot be read: %s", in.Endpoints.Problem))
	}
	if !in.changesBackend() {
		return notices
	}
	move := loadbalancer.Noticef(loadbalancer.ReasonMoving,
		"The balancer moves to backend %s. Google does not promise that open connections survive that", in.Spec.Backend)
	hasUpstreamsName := in.live().Has(in.Spec.Base.Key(model.KindForwardingRule))
	if in.Spec.UsesEndpointGroups() && !in.Spec.IsInternal() && hasUpstreamsName {
		move.Message += ". If ingress-gce runs with --run-l4-netlb-controller, it will take this Service for its own"
	}
	return append(notices, move)
}
