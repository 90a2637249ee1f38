package metallb

import "go4.org/netipx"

// File is the part of Holdfast's file that MetalLB's settings lead to.
type File struct {
	Pools    []*pool   `json:"pools"`
	Services *services `json:"services,omitempty"`
	BGP      *speaker  `json:"bgp,omitempty"`
	Traffic  struct {
		DataPlane string `json:"dataPlane"`
	} `json:"traffic"`
}

type services struct {
	Classes      []string `json:"classes"`
	WithoutClass bool     `json:"withoutClass"`
}

type pool struct {
	Name               string   `json:"name"`
	Addresses          []string `json:"addresses"`
	AutoAssign         *bool    `json:"autoAssign,omitempty"`
	AvoidBuggyIPs      bool     `json:"avoidBuggyIPs,omitempty"`
	Priority           uint32   `json:"priority,omitempty"`
	Namespaces         []string `json:"namespaces,omitempty"`
	NamespaceSelectors []string `json:"namespaceSelectors,omitempty"`
	ServiceSelectors   []string `json:"serviceSelectors,omitempty"`
	FallBack           bool     `json:"fallBack,omitempty"`
	Interface          string   `json:"interface,omitempty"`
	Directors          []string `json:"directors,omitempty"`
	Announce           string   `json:"announce,omitempty"`
	Peers              []string `json:"peers,omitempty"`
	Communities        []string `json:"communities,omitempty"`
	LocalPreference    uint32   `json:"localPreference,omitempty"`

	source Object
	ranges []netipx.IPRange
	// l2 and bgp are the first advertisements of each kind that apply to the pool, or nil.
	l2, bgp *Object
}

type speaker struct {
	ASN   uint32 `json:"asn"`
	Peers []peer `json:"peers"`
}

type peer struct {
	Name            string   `json:"name"`
	Address         string   `json:"address"`
	Port            uint16   `json:"port,omitempty"`
	ASN             uint32   `json:"asn"`
	LocalASN        uint32   `json:"localASN,omitempty"`
	SourceAddress   string   `json:"sourceAddress,omitempty"`
	Directors       []string `json:"directors,omitempty"`
	PasswordKey     string   `json:"passwordKey,omitempty"`
	HoldTime        string   `json:"holdTime,omitempty"`
	KeepaliveTime   string   `json:"keepaliveTime,omitempty"`
	Multihop        bool     `json:"multihop,omitempty"`
	GracefulRestart bool     `json:"gracefulRestart,omitempty"`
	BFD             *bfd     `json:"bfd,omitempty"`
}

type bfd struct {
	Interval   string `json:"interval"`
	Multiplier uint32 `json:"multiplier"`
}
