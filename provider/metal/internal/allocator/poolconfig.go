package allocator

import (
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// indexByOtherUse finds the Services that use an address in a way that we did not assign.
const indexByOtherUse = "holdfast-lb.io/other-use"

// poolConfig is the input to an allocation: the pools, and the addresses that are in use elsewhere.
type poolConfig struct {
	cfg *config.Config
	// nodeIPs are the Nodes' addresses, which a Service loses even if it has one already.
	// hostIPs adds the machines named in the file. Those are never newly assigned, but a
	// Service keeps one that it has, so that a typo in the file does not change its IP.
	nodeIPs, hostIPs map[netip.Addr]bool
	// services has the index indexByOtherUse.
	services        cache.Indexer
	namespaceLabels NamespaceLabels
	// directors decide how far a takeover may go. Unless readsLeases is set, it is done at once.
	directors   []record.Report
	readsLeases bool
}

func newPoolConfig(cfg *config.Config, nodeIPs map[netip.Addr]bool, services cache.Indexer) poolConfig {
	pc := poolConfig{cfg: cfg, nodeIPs: nodeIPs, services: services}
	pc.hostIPs = maps.Clone(pc.nodeIPs)
	// A Node may not report these: they can be on a second interface.
	for _, addr := range cfg.HostAddresses() {
		pc.hostIPs[addr] = true
	}
	return pc
}

func (pc poolConfig) isNodeIP(addr netip.Addr) bool { return pc.nodeIPs[addr] }

// otherUses returns a Service's external and cluster IPs, and the addresses that another controller gave it.
func otherUses(selector lbclass.Selector, service *v1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, text := range slices.Concat(service.Spec.ExternalIPs, service.Spec.ClusterIPs) {
		if addr, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, addr.Unmap())
		}
	}
	if !selector.Selects(service) {
		addresses = append(addresses, record.Read(service).Addresses...)
	}
	return addresses
}

func otherUseIndex(selector lbclass.Selector) cache.Indexers {
	return cache.Indexers{indexByOtherUse: func(object any) (keys []string, _ error) {
		if service, ok := object.(*v1.Service); ok {
			for _, addr := range otherUses(selector, service) {
				keys = append(keys, addr.String())
			}
		}
		return keys, nil
	}}
}

// otherUsers returns the Services, apart from one, that have an address among their otherUses.
func (pc poolConfig) otherUsers(addr netip.Addr, except types.UID) []*v1.Service {
	objects, _ := pc.services.ByIndex(indexByOtherUse, addr.String()) // The index exists.
	var users []*v1.Service
	for _, object := range objects {
		if service, ok := object.(*v1.Service); ok && service.UID != except {
			users = append(users, service)
		}
	}
	slices.SortFunc(users, byAge)
	return users
}
