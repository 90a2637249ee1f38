// Package config reads the one file of the bare-metal controller and agent.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// The defaults. A failover takes a little over three advert intervals.
const (
	defaultAdvertInterval = 200 * time.Millisecond
	defaultUDPDrain       = 10 * time.Second
	defaultCheckInterval  = 500 * time.Millisecond

	firstControlPlaneRouterID = 51
	defaultRouterID           = 100
	firstLocalRouterID        = 101
	lastLocalRouterID         = 200

	defaultCAFile     = "/etc/kubernetes/pki/ca.crt"
	defaultKubeconfig = "/etc/kubernetes/admin.conf"
)

// Config is a file that has been checked whole, with its defaults filled in.
type Config struct {
	Pools []Pool
	// Services says which Services the controller gives addresses to.
	Services lbclass.Selector
	// VRRP is the router of all Services with policy Cluster. Those with policy
	// Local get one each that differs only in its ID, from LocalRouterIDs.
	VRRP           Router
	LocalRouterIDs IDRange
	// GroupRouterIDs are those of further groups that Services share. It is zero for none.
	GroupRouterIDs IDRange
	BGP            Speaker
	Traffic        Traffic
	ControlPlane   ControlPlane
}

// HostAddresses returns the addresses that the file says are machines' own.
func (c *Config) HostAddresses() []netip.Addr {
	routers := []Router{c.VRRP}
	for _, instance := range c.ControlPlane.Instances {
		routers = append(routers, instance.Router)
	}
	var addresses []netip.Addr
	for _, router := range routers {
		addresses = append(append(addresses, router.UnicastPeers...), router.UnicastSource)
	}
	for _, backend := range c.ControlPlane.Backends {
		addresses = append(addresses, backend.Addr())
	}
	for _, segment := range c.Segments() {
		addresses = append(addresses, segment.Gateways...)
	}
	for _, peer := range c.BGP.Peers {
		addresses = append(addresses, peer.Address, peer.Source)
	}
	return slices.DeleteFunc(addresses, func(addr netip.Addr) bool { return !addr.IsValid() })
}

// IDRange is the router IDs from First to Last.
type IDRange struct{ First, Last uint8 }

// Contains reports whether the range has an ID.
func (r IDRange) Contains(id uint8) bool { return r.First <= id && id <= r.Last }

// Router holds the settings of a VRRP instance.
type Router struct {
	// Interface is empty for the default route's.
	Interface      string
	RouterID       uint8
	AdvertInterval time.Duration
	// IPFamily is that of the adverts. It comes from the file alone, because
	// directors that differ in it would not hear each other.
	IPFamily      v1.IPFamily
	UnicastSource netip.Addr
	UnicastPeers  []netip.Addr
}

// Traffic is how Services are balanced.
type Traffic struct {
	// DataPlane is that of the control plane's virtual servers too.
	DataPlane                        dataplane.Kind
	SNAT                             ipvs.SNAT
	Scheduler                        ipvs.Scheduler
	TCPDrainTimeout, UDPDrainTimeout time.Duration
	ConnectionSync                   bool
}

// ControlPlane is the API servers' own address. It is off without Instances.
type ControlPlane struct {
	Instances          []Instance
	VirtualServers     []VirtualServer
	Backends           []netip.AddrPort
	CAFile, Kubeconfig string
}

// Instance is a VRRP instance of the control plane.
type Instance struct {
	Router
	VirtualIPs []netip.Addr
}

// HasVIP reports whether an address is one of the control plane's.
func (c ControlPlane) HasVIP(addr netip.Addr) bool {
	return slices.ContainsFunc(c.Instances, func(i Instance) bool { return slices.Contains(i.VirtualIPs, addr) })
}

// VirtualServer balances one address and port over the API servers.
type VirtualServer struct {
	Address            netip.AddrPort
	Scheduler          ipvs.Scheduler
	PersistenceTimeout time.Duration
	CheckInterval      time.Duration
}

// Parse checks a whole file. The error has one line for each fault, each with
// the file's name, the line and the field.
func Parse(name, text string) (*Config, error) {
	var root, extra yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for err := decoder.Decode(&extra); !errors.Is(err, io.EOF); err = decoder.Decode(&extra) {
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if extra.Content[0].ShortTag() != nullTag {
			return nil, fmt.Errorf("%s:%d: the file has a second document: merge the two", name, extra.Line)
		}
	}

	c := &Config{
		Services:       lbclass.Selector{Classes: []string{lbclass.Default}},
		VRRP:           Router{RouterID: defaultRouterID, AdvertInterval: defaultAdvertInterval},
		LocalRouterIDs: IDRange{firstLocalRouterID, lastLocalRouterID},
		Traffic: Traffic{
			DataPlane: dataplane.IPVS, SNAT: ipvs.ToVIP, Scheduler: ipvs.Maglev,
			UDPDrainTimeout: defaultUDPDrain, ConnectionSync: true,
		},
		ControlPlane: ControlPlane{CAFile: defaultCAFile, Kubeconfig: defaultKubeconfig},
	}
	d := &document{name: name, lines: map[string]int{}}
	if len(root.Content) > 0 {
		field{document: d, node: root.Content[0]}.object(keys{
			"pools":        func(f field) { f.each(c.readPool) },
			"services":     c.readServices,
			"vrrp":         c.readVRRP,
			"bgp":          c.BGP.read,
			"traffic":      c.Traffic.read,
			"controlPlane": c.ControlPlane.read,
		})
	}
	c.VRRP.IPFamily = cmp.Or(c.VRRP.IPFamily, v1.IPv4Protocol)
	c.checkCrossField(d)
	if err := errors.Join(d.faults...); err != nil {
		return nil, err
	}
	return c, nil
}

// ReservesRouterID reports whether the file gives an ID to an instance of its own.
func (c *Config) ReservesRouterID(id uint8) bool {
	return id == c.VRRP.RouterID || id != 0 && c.GroupRouterIDs.Contains(id) ||
		slices.ContainsFunc(c.ControlPlane.Instances, func(i Instance) bool { return i.RouterID == id })
}
