package fake

import (
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"
)

// This file has the parts of other load balancers that can stand in a cluster's way.
// Only Load makes them, and they carry no traffic.

// serveGlobalServices serves reads of the backend services of proxy load balancers.
// Their instance groups count as load-balanced.
func (c *Cloud) serveGlobalServices() *kind[compute.BackendService] {
	k := &kind[compute.BackendService]{
		cloud: c, scopeKind: global, collection: backendServices, noun: "backendService",
		table: func(w *world) *table[compute.BackendService] { return &w.services },
		header: func(s *compute.BackendService) header {
			return header{&s.Id, &s.Kind, &s.Name, &s.Description, &s.SelfLink, &s.CreationTimestamp, nil}
		},
	}
	k.serveReads()
	return k
}

// serveRegionGroups serves reads of the instance groups that span a region.
func (c *Cloud) serveRegionGroups() *kind[compute.InstanceGroup] {
	k := &kind[compute.InstanceGroup]{
		cloud: c, scopeKind: regional, collection: instanceGroups, api: "regionInstanceGroups", noun: "instanceGroup",
		table: func(w *world) *table[compute.InstanceGroup] { return &w.groups },
		header: func(g *compute.InstanceGroup) header {
			return header{&g.Id, &g.Kind, &g.Name, &g.Description, &g.SelfLink, &g.CreationTimestamp, &g.Region}
		},
	}
	k.serveReads()
	k.serve(http.MethodPost, "/*/listInstances", "listInstances", Read, c.listGroupMembers)
	return k
}

// stageEither stages the rows whose link is in the scope of other with that kind, and the rest with usual.
func stageEither[T any](l *loader, usual, other *kind[T], rows []*T) {
	isOther := func(row *T) bool { return refOf(*other.header(row).selfLink).isIn(other.scopeKind, other.collection) }
	stage(l, usual, slices.DeleteFunc(slices.Clone(rows), isOther))
	stage(l, other, slices.DeleteFunc(slices.Clone(rows), func(row *T) bool { return !isOther(row) }))
}
