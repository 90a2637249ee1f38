package record

import (
	"net/netip"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// Each agent keeps a Lease with this label, and its Director in this annotation.
const (
	DirectorLabel      = "holdfast-lb.io/director"
	DirectorAnnotation = "holdfast-lb.io/status"
)

// Director is what an agent observes on its node.
type Director struct {
	Node        string        `json:"node"`
	Maintenance bool          `json:"maintenance,omitempty"`
	Instances   []vrrp.Status `json:"instances"`
	Draining    []ipvs.Drain  `json:"draining,omitempty"`
	Problems    []string      `json:"problems,omitempty"`
}

// Held returns the VIPs of the instances that the node is master of.
func (d Director) Held() []netip.Addr {
	var vips []netip.Addr
	for _, instance := range d.Instances {
		if instance.State == vrrp.Master {
			vips = append(vips, instance.VIPs...)
		}
	}
	return vips
}
