package agent

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// withdrawal is a Node's reason to give up its VIPs. Without one, cause is empty.
type withdrawal struct {
	cause  string
	forced bool
	// recent is true while the withdrawal is too new to show in the director's own Lease.
	recent bool
}

// withdrawalOf also returns what is wrong with the annotation, which is then ignored.
func withdrawalOf(node *v1.Node) (withdrawal, error) {
	if node == nil {
		return withdrawal{}, nil
	}
	var err error
	switch value := node.Annotations[record.AnnotationHandover]; strings.ToLower(strings.TrimSpace(value)) {
	case "true":
		return withdrawal{cause: "annotation " + record.AnnotationHandover}, nil
	case "force":
		return withdrawal{cause: "annotation " + record.AnnotationHandover, forced: true}, nil
	case "", "false":
	default:
		err = fmt.Errorf("the Node's annotation %s is %.40q, and is ignored: write true or force",
			record.AnnotationHandover, value)
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeNetworkUnavailable && condition.Status == v1.ConditionTrue {
			return withdrawal{cause: "condition " + string(v1.NodeNetworkUnavailable)}, err
		}
	}
	return withdrawal{}, err
}

// withdraw marks the instances that other directors can serve as yielding. own is
// their state on this node. It returns the VIPs that the node has to keep.
func (v clusterView) withdraw(w withdrawal, routers []router, own []vrrp.Status, now time.Time) (kept []netip.Addr) {
	if w.cause == "" {
		return nil
	}
	for n := range routers {
		instance := &routers[n]
		status := statusOf(own, instance.Name)
		switch {
		case w.forced:
			instance.Unfit = true
		case v.self.Withdrawing != "" && v.hasSuccessor(status, now):
			instance.Yielding = true
		default:
			// Two directors that withdraw at once must not each pick the other as
			// successor. So change nothing until our own Lease shows the withdrawal.
			instance.Unconfirmed = instance.Unconfirmed || v.self.Withdrawing == "" && w.recent
			if status.State == vrrp.Master {
				kept = append(kept, status.VIPs...)
			}
		}
	}
	return kept
}

// hasSuccessor reports whether an instance's VIPs are served without this node.
func (v clusterView) hasSuccessor(own vrrp.Status, now time.Time) bool {
	return len(own.VIPs) == 0 && own.State != "" || slices.ContainsFunc(v.peers, func(peer record.Report) bool {
		theirs := statusOf(peer.Instances, own.Name)
		willing := (theirs.State == vrrp.Master || theirs.State == vrrp.Backup) && peer.Withdrawing == ""
		switch {
		case peer.Silent(now):
			return false
		case own.State == vrrp.Master:
			return willing && hasAll(theirs.VIPs, own.VIPs)
		case own.State == vrrp.Backup:
			// A master that withdraws may be counting on this node.
			return willing
		default:
			return willing || theirs.State == vrrp.Master
		}
	})
}

func hasAll(vips, wanted []netip.Addr) bool {
	// Directors that agree list them in the same order.
	return slices.Equal(vips, wanted) || sets.New(vips...).HasAll(wanted...)
}

// stranded returns the Services' VIPs that a handover would leave unserved, as far as the Leases show.
func (v clusterView) stranded(own []vrrp.Status, now time.Time) []netip.Addr {
	if v.self.Silent(now) {
		return nil // Our own Lease is stale, so the others may be too.
	}
	var vips []netip.Addr
	for _, status := range own {
		// The control plane's other directors need not have Leases.
		if status.State == vrrp.Master && !strings.HasPrefix(status.Name, kindControlPlane) &&
			!v.hasSuccessor(status, now) {
			vips = append(vips, status.VIPs...)
		}
	}
	return vips
}

func statusOf(statuses []vrrp.Status, name string) vrrp.Status {
	if at := slices.IndexFunc(statuses, func(s vrrp.Status) bool { return s.Name == name }); at >= 0 {
		return statuses[at]
	}
	return vrrp.Status{Name: name}
}

// missingAdverts returns an error if a director that we send adverts to sends none back, which would make this
// node a second master. It uses the Leases, because our own file does not show the other director's peers.
func (v clusterView) missingAdverts(link vrrp.Link, now time.Time) error {
	for _, peer := range v.peers {
		// An old Lease may have an old list, so it counts only if our own file agrees.
		current := !peer.Silent(now) || !link.Source.IsValid()
		if current && slices.Contains(link.Peers, peer.UnicastSource) &&
			!slices.ContainsFunc(peer.UnicastPeers, link.Owns) {
			return fmt.Errorf(
				"this node holds no VIP, because %s sends it no adverts: "+
					"add its address on %s to vrrp.unicastPeers", peer.Node, link.Name)
		}
	}
	return nil
}
