package config

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

const (
	apiServerPort    = 6443
	minCheckInterval = 100 * time.Millisecond
)

func (c *ControlPlane) read(f field) {
	f.object(keys{
		"vrrpInstances":  func(f field) { f.each(c.readInstance) },
		"virtualServers": func(f field) { f.each(c.readVirtualServer) },
		"backends":       func(f field) { f.each(func(f field) { c.Backends = append(c.Backends, f.backend()) }) },
		"caFile":         func(f field) { c.CAFile = f.absolutePath() },
		"kubeconfig":     func(f field) { c.Kubeconfig = f.absolutePath() },
	}, "vrrpInstances")
}

func (c *ControlPlane) readInstance(f field) {
	instance := Instance{Router: Router{AdvertInterval: defaultAdvertInterval}}
	// The default ID depends only on the position, so that it stays the same when another instance is given an ID.
	if id := firstControlPlaneRouterID + len(c.Instances); id <= 255 {
		instance.RouterID = uint8(id)
	} else {
		f.fail("there are more instances than router IDs")
	}
	known := instance.keys()
	known["virtualIPs"] = func(f field) {
		f.each(func(f field) {
			instance.VirtualIPs = append(instance.VirtualIPs,
				scalar(f, "a unicast IP address", func(text string) (netip.Addr, bool) {
					// A prefix length is accepted, but a VIP is always added on its own.
					if prefix, err := netip.ParsePrefix(text); err == nil {
						text = prefix.Addr().String()
					}
					return parseAddr(text)
				}))
		})
	}
	f.object(known, "virtualIPs")
	instance.settleUnicast(f)
	if slices.ContainsFunc(instance.VirtualIPs, netip.Addr.Is4) {
		instance.IPFamily = cmp.Or(instance.IPFamily, v1.IPv4Protocol)
	}
	instance.IPFamily = cmp.Or(instance.IPFamily, v1.IPv6Protocol)
	c.Instances = append(c.Instances, instance)
}

func (c *ControlPlane) readVirtualServer(f field) {
	server := VirtualServer{Scheduler: "rr", CheckInterval: defaultCheckInterval}
	address, port := netip.Addr{}, uint16(apiServerPort)
	f.object(keys{
		"address":   func(f field) { address = f.address() },
		"scheduler": func(f field) { server.Scheduler = choice(f, ipvs.Schedulers()...) },
		"port": func(f field) {
			port = scalar(f, "a port from 1 to 65535", func(text string) (uint16, bool) {
				number, err := strconv.ParseUint(text, 10, 16)
				return uint16(number), err == nil && number > 0
			})
		},
		"persistenceTimeout": func(f field) {
			server.PersistenceTimeout = f.duration(31 * day)
			if server.PersistenceTimeout%time.Second != 0 {
				f.fail("the kernel counts in whole seconds")
			}
		},
		"checkInterval": func(f field) {
			server.CheckInterval = cmp.Or(f.duration(time.Hour), defaultCheckInterval)
			if server.CheckInterval < minCheckInterval {
				f.fail("must be at least %s", minCheckInterval)
			}
		},
		"forwarding": func(f field) {
			if method := f.text(); !strings.EqualFold(method, "NAT") {
				f.fail("%.20q is not supported: only NAT is, "+
					"because DR and TUN loop between directors that are also back ends", method)
			}
		},
	}, "address")
	server.Address = netip.AddrPortFrom(address, port)
	c.VirtualServers = append(c.VirtualServers, server)
}

func (f field) backend() netip.AddrPort {
	return scalar(f, "an IP address, with or without a port", func(text string) (netip.AddrPort, bool) {
		port := uint16(apiServerPort)
		if withPort, err := netip.ParseAddrPort(text); err == nil {
			text, port = withPort.Addr().String(), withPort.Port()
		}
		addr, ok := parseAddr(text)
		return netip.AddrPortFrom(addr, port), ok && port > 0
	})
}

func (f field) absolutePath() string {
	return scalar(f, "an absolute path", func(text string) (string, bool) { return text, filepath.IsAbs(text) })
}
