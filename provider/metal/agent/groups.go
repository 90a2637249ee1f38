package agent

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// regroupPause keeps a group from moving again and again if its favourite director does not take it.
const regroupPause = 10 * time.Second

type groupKey struct {
	link     string
	routerID uint8
}

// sharedGroups builds the routers that Services share: one for each group on each segment that the node has.
type sharedGroups struct {
	in    inputs
	byKey map[groupKey]*router
	order []*router
}

// newSharedGroups starts the file's groups even without a VIP, so that a master is already elected when one comes.
func newSharedGroups(in inputs) *sharedGroups {
	g := &sharedGroups{in: in, byKey: map[groupKey]*router{}}
	for _, segment := range append([]config.Segment{{}}, in.cfg.Segments()...) {
		for _, group := range in.cfg.Groups() {
			g.get(segment.Interface, group)
		}
	}
	return g
}

// get returns nil if the node lacks the segment.
func (g *sharedGroups) get(segment string, group uint8) *router {
	cfg, link := g.in.cfg, g.in.serviceLink
	if segment != "" {
		var found bool
		if link, found = g.in.findSegment(segment); !found {
			return nil
		}
	}
	key := groupKey{link.Name, cmp.Or(group, cfg.VRRP.RouterID)}
	if r := g.byKey[key]; r != nil {
		return r
	}
	kind, setting, settings := kindShared, "vrrp.routerID", cfg.VRRP
	if link.Name != g.in.serviceLink.Name {
		kind += "_" + link.Name
	}
	if group != 0 {
		setting, settings.RouterID = "vrrp.groupRouterIDs", group
	}
	r := g.in.serviceRouter(kind, setting, settings)
	r.Link, r.replicated = link, true
	if len(cfg.Groups()) > 1 {
		r.Preference = vrrp.Reserve
		if slices.Contains(g.in.favoured, r.Name) {
			r.Preference = vrrp.Favourite
		}
	}
	g.byKey[key], g.order = &r, append(g.order, &r)
	return &r
}

// favoured returns the groups whose favourite this director is, or false if the Leases cannot tell.
func (v clusterView) favoured(cfg *config.Config, now time.Time) (groups []string, known bool) {
	if len(cfg.Groups()) == 1 {
		return nil, true
	}
	for group, node := range record.Favourites(append([]record.Report{v.self}, v.peers...), now) {
		if node == v.self.Node {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	return groups, v.leasesSynced && !v.self.Silent(now)
}

// regrouper hands groups to their favourite directors: empty ones always, and the others on request.
type regrouper struct {
	// yielding holds the groups that yielded in the last pass, and leftAt when each was last seen to have gone.
	yielding map[string]bool
	leftAt   map[string]time.Time
}

// yield marks the groups that are to move now. The error names those that were asked for, but would lose connections.
func (g *regrouper) yield(view clusterView, routers []router, own []vrrp.Status, copied bool, now time.Time) error {
	requested, yielding := view.annotated(record.AnnotationRebalance), map[string]bool{}
	if g.leftAt == nil {
		g.leftAt = map[string]time.Time{}
	}
	var errs []error
	for i := range routers {
		group := &routers[i]
		status := statusOf(own, group.Name)
		if status.State != vrrp.Master && g.yielding[group.Name] {
			g.leftAt[group.Name] = now
		}
		switch {
		case status.State != vrrp.Master, group.Preference != vrrp.Reserve, len(group.VIPs) > 0 && !requested:
		case group.masqueraded:
			errs = append(errs,
				fmt.Errorf("%s stays, because with snat: node a move loses its connections", group.Name))
		case len(group.VIPs) > 0 && !copied:
			errs = append(errs, fmt.Errorf("%s stays until every director copies connections", group.Name))
		case now.Sub(g.leftAt[group.Name]) >= regroupPause && view.favouriteWaits(status, now):
			group.Yielding, yielding[group.Name] = true, true
		}
	}
	g.yielding = yielding
	return errors.Join(errs...)
}

// favouriteWaits reports whether a group's favourite director is a backup that has all its VIPs.
func (v clusterView) favouriteWaits(own vrrp.Status, now time.Time) bool {
	return slices.ContainsFunc(v.peers, func(peer record.Report) bool {
		theirs := statusOf(peer.Instances, own.Name)
		return slices.Contains(peer.Favoured, own.Name) && !peer.Silent(now) && peer.Withdrawing == "" &&
			theirs.State == vrrp.Backup && slices.Equal(theirs.VIPs, own.VIPs)
	})
}

// annotated reports whether an annotation of the director's Node is true.
func (v clusterView) annotated(key string) bool {
	return v.node != nil && strings.EqualFold(strings.TrimSpace(v.node.Annotations[key]), "true")
}

// servedElsewhere reports whether the Leases show another director as an instance's master.
func (v clusterView) servedElsewhere(name string, now time.Time) bool {
	return slices.ContainsFunc(v.peers, func(peer record.Report) bool {
		return !peer.Silent(now) && statusOf(peer.Instances, name).State == vrrp.Master
	})
}
