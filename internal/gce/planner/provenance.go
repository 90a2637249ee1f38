package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// Provenance is whose the resources of a missing Service are.
type Provenance struct {
	// Service is the name in their descriptions, if any.
	Service string
	// Ours and Theirs are the evidence for this cluster and for another.
	Ours, Theirs []string
	// Doubts name resources that a person may have made.
	Doubts []string
}

// Proven reports whether the resources may be deleted. A name alone proves
// nothing: all clusters of a project name them alike.
func (p Provenance) Proven() bool { return len(p.Ours) > 0 && len(p.Theirs)+len(p.Doubts) == 0 }

// Trace weighs the evidence on resources that share one Base.
func Trace(cfg model.Config, resources model.Resources, nodes NodeSet) Provenance {
	t := tracer{cfg: cfg, nodes: nodes}
	for _, key := range resources.Keys() {
		t.subject = fmt.Sprintf("%s %s", key.Kind, key)
		switch r := resources[key].(type) {
		case model.Address:
			t.owner(key, r.Owner)
		case model.ForwardingRule:
			t.owner(key, r.Owner)
			if slices.Contains(cfg.SharedKeys(), cfg.KeyOf(r.Target)) {
				t.note(&t.Ours, "uses this cluster's shared backend service")
			}
		case model.TargetPool:
			t.owner(key, r.Owner)
			t.check(cfg.KeyOf(r.Check))
			t.members(r)
		case model.BackendService:
			t.owner(key, model.ParseOwner(r.Description))
			t.check(cfg.KeyOf(r.Check))
			if !resources.Has(key.Base().Key(model.KindRegionHealthCheck)) && !model.ShowsEndpointGroups(r) {
				t.groups(r)
			}
		case model.EndpointGroup:
			t.owner(key, r.Owner)
		case model.HealthCheck:
			t.owner(key, model.ParseOwner(r.Description))
		case model.Firewall:
			// An internal balancer's probe firewall has no description.
			if r.Description != "" || key != model.ProbeFirewall(key.Base().Key(model.KindHealthCheck)) {
				t.described(model.ParseOwner(r.Description))
			}
		}
	}
	return t.Provenance
}

type tracer struct {
	Provenance
	cfg     model.Config
	nodes   NodeSet
	subject string
}

func (t *tracer) note(list *[]string, fact string) { *list = append(*list, t.subject+" "+fact) }

func (t *tracer) described(owner model.Owner) {
	if owner.Service == "" {
		t.note(&t.Doubts, "has no controller's description")
	} else if strings.Contains(owner.Service, "/") {
		t.Service = owner.Service
	}
}

func (t *tracer) owner(key model.Key, owner model.Owner) {
	t.described(owner)
	switch {
	case owner.Cluster == "":
	case owner.Cluster != t.cfg.ClusterID:
		t.note(&t.Theirs, "names another cluster")
	case model.BaseOf(owner.UID) != key.Base():
		t.note(&t.Doubts, "has a description that was copied from another resource")
	default:
		t.note(&t.Ours, "names this cluster's ID and Service UID "+string(owner.UID))
	}
}

func (t *tracer) check(check model.Key) {
	switch {
	case check.Name == "" || check.Base() != "":
	case check == t.cfg.NodeCheck(check.Kind):
		t.note(&t.Ours, "uses this cluster's health check")
	default:
		t.note(&t.Theirs, "uses a health check that is not this cluster's")
	}
}

// members is evidence only for a pool that no cluster ID marks. The nodes may all
// have been replaced since, so unknown members do not outweigh an ID.
func (t *tracer) members(pool model.TargetPool) {
	isNode := func(vm model.VM) bool { return model.Contains(t.nodes.Members, vm) }
	switch {
	case pool.Owner.Cluster != "" || t.cfg.KeyOf(pool.Check).Base() == "" && pool.Check.Name != "" ||
		len(pool.Members) == 0:
	case slices.ContainsFunc(pool.Members, isNode):
		t.note(&t.Ours, "sends to this cluster's nodes")
	default:
		t.note(&t.Theirs, "sends to none of this cluster's nodes")
	}
}

func (t *tracer) groups(backend model.BackendService) {
	// Another cluster's external groups may have the prefix too.
	if slices.ContainsFunc(backend.Groups, func(group model.Key) bool { return !t.cfg.IsExternalGroup(group.Name) }) {
		t.note(&t.Ours, "uses this cluster's instance groups")
	} else if len(t.Ours) == 0 {
		t.note(&t.Theirs, "uses none of this cluster's instance groups")
	}
}
