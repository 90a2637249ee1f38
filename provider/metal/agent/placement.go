package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// placement is a configuration with the links that it has on this node.
type placement struct {
	cfg *config.Config
	// serviceLink has no name on a node that serves no Services.
	serviceLink vrrp.Link
	// controlPlaneLinks has one entry for each of the control plane's instances, in their order.
	controlPlaneLinks []vrrp.Link
}

// linkCache keeps the links that were found, so that a route or an address that
// comes and goes does not move an instance.
type linkCache map[string]vrrp.Link

func (c linkCache) place(cfg *config.Config, withServices bool, held []netip.Addr) (placement, error) {
	p := placement{cfg: cfg}
	var errs []error
	find := func(router config.Router, vips ...netip.Addr) vrrp.Link {
		link, err := c.find(router, vips, held)
		errs = append(errs, err)
		return link
	}
	if withServices {
		p.serviceLink = find(cfg.VRRP)
	}
	for _, instance := range cfg.ControlPlane.Instances {
		p.controlPlaneLinks = append(p.controlPlaneLinks, find(instance.Router, instance.VirtualIPs...))
	}
	return p, errors.Join(errs...)
}

func (c linkCache) find(router config.Router, vips, held []netip.Addr) (link vrrp.Link, err error) {
	want := vrrp.Link{
		Name:   router.Interface,
		IPv6:   router.IPFamily == v1.IPv6Protocol,
		Source: router.UnicastSource,
		Peers:  router.UnicastPeers,
	}
	key := fmt.Sprintf("%+v", want)
	link, found := c[key]
	if !found {
		link, err = want.Find(held)
		if err != nil {
			return link, err
		}
	}
	if at := slices.IndexFunc(vips, link.Owns); at >= 0 {
		return link, fmt.Errorf("the control plane's VIP %s is an address of %s already: stop whatever put it there",
			vips[at], link.Name)
	}
	c[key] = link
	return link, nil
}
