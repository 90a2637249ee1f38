//go:build linux

package metal

import (
	"fmt"
	"net/netip"

	"sigs.k8s.io/yaml"
)

// Config is the part of Holdfast's file that the lab uses. It is spelt out
// here, so that a renamed key breaks the tests as it would break a user.
type Config struct {
	Pools        []Pool       `json:"pools,omitempty"`
	VRRP         VRRP         `json:"vrrp,omitzero"`
	Traffic      Traffic      `json:"traffic,omitzero"`
	ControlPlane ControlPlane `json:"controlPlane,omitzero"`
}

// Pool is an entry of pools.
type Pool struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
}

// VRRP is the vrrp section, or with VirtualIPs an entry of vrrpInstances.
type VRRP struct {
	VirtualIPs     []netip.Addr `json:"virtualIPs,omitempty"`
	Interface      string       `json:"interface,omitempty"`
	RouterID       uint8        `json:"routerID,omitempty"`
	IPFamily       string       `json:"ipFamily,omitempty"`
	AdvertInterval string       `json:"advertInterval,omitempty"`
	UnicastPeers   []netip.Addr `json:"unicastPeers,omitempty"`
}

// Plane is a value of traffic.dataPlane.
type Plane string

// The data planes. A file without the key gets IPVS.
const (
	IPVS     Plane = ""
	Nftables Plane = "nftables"
)

// Traffic is the traffic section.
type Traffic struct {
	DataPlane       Plane  `json:"dataPlane,omitempty"`
	SNAT            string `json:"snat,omitempty"`
	TCPDrainTimeout string `json:"tcpDrainTimeout,omitempty"`
	UDPDrainTimeout string `json:"udpDrainTimeout,omitempty"`
}

// ControlPlane is the controlPlane section.
type ControlPlane struct {
	VRRPInstances  []VRRP           `json:"vrrpInstances"`
	VirtualServers []VirtualServer  `json:"virtualServers,omitempty"`
	Backends       []netip.AddrPort `json:"backends,omitempty"`
	CAFile         string           `json:"caFile,omitempty"`
	Kubeconfig     string           `json:"kubeconfig,omitempty"`
}

// VirtualServer is an entry of virtualServers.
type VirtualServer struct {
	Address       netip.Addr `json:"address"`
	Port          uint16     `json:"port"`
	CheckInterval string     `json:"checkInterval,omitempty"`
}

// ServicesConfig returns a file with a dual-stack pool, and defaults for the rest.
func ServicesConfig() Config {
	return Config{Pools: []Pool{{Name: "public", Addresses: []string{"192.0.2.100-192.0.2.199", "2001:db8::1:0/120"}}}}
}

// ControlPlaneAddress returns the address of the API servers as a whole.
func ControlPlaneAddress() netip.AddrPort { return netip.MustParseAddrPort("192.0.2.50:6443") }

// ControlPlaneConfig returns a file that balances ControlPlaneAddress. The CA
// and the kubeconfig that it names do not exist yet.
func (l *Lab) ControlPlaneConfig(backends ...netip.AddrPort) Config {
	vip := ControlPlaneAddress()
	return Config{ControlPlane: ControlPlane{
		VRRPInstances:  []VRRP{{VirtualIPs: []netip.Addr{vip.Addr()}}},
		VirtualServers: []VirtualServer{{Address: vip.Addr(), Port: vip.Port()}},
		Backends:       backends,
		CAFile:         l.Path("kubernetes", "ca.crt"),
		Kubeconfig:     l.Path("kubernetes", "agent.conf"),
	}}
}

// ConfigFile returns the path of the file that the controller and all agents read.
func (l *Lab) ConfigFile() string { return l.Path("config", "holdfast.yaml") }

// Configure writes the file, with the lab's data plane.
func (l *Lab) Configure(config Config) error {
	config.Traffic.DataPlane = l.Plane
	return config.Write(l.ConfigFile())
}

// Write replaces a file.
func (config Config) Write(path string) error {
	text, err := yaml.Marshal(config)
	if err != nil {
		return fmt.Errorf("encode the configuration: %w", err)
	}
	return WriteFile(path, text)
}
