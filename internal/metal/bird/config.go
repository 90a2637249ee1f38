// Package bird drives a BIRD 2 that runs on its own. The two share a folder, which holds BIRD's file and its socket.
//
// BIRD announces those addresses of the pools that are on the host. So keepalived alone decides
// who announces what, a failover needs no agent, and an edit of a Service does not change the file.
package bird

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The defaults. BIRD must listen somewhere although it opens every session itself, and Calico's has port 179.
const (
	DefaultHoldTime   = 90 * time.Second
	defaultListenPort = 1790
	defaultPeerPort   = 179
	// RestartTime is how long a router keeps the routes of a BIRD that has died, with graceful restart.
	RestartTime = 2 * time.Minute
	// maxPassword is the kernel's limit for a TCP MD5 key.
	maxPassword = 80
)

// Config is all that BIRD should do.
type Config struct {
	RouterID netip.Addr
	// ListenPort is 0 for the default.
	ListenPort uint16
	// Interfaces are those that can have VIPs.
	Interfaces []string
	Peers      []Peer
	// KeepSessions puts off each change that would reset an established session.
	KeepSessions bool
}

// Settings describe a session. A change of any of them resets it. Zero values stand for the defaults.
type Settings struct {
	Name                      string
	Address, Source           netip.Addr
	Port                      uint16
	ASN, LocalASN             uint32
	HoldTime, KeepaliveTime   time.Duration
	Multihop, GracefulRestart bool
	BFD                       BFD
}

// BFD is off if it is zero.
type BFD struct {
	Interval   time.Duration
	Multiplier uint8
}

// Peer is a session, and what is announced on it.
type Peer struct {
	Settings
	Password string
	// Incomplete says that the password is unknown. The session then stays as the file has it, or is left out.
	Incomplete bool
	Exports    []Export
}

// Export is the addresses within some prefixes, and the attributes of their routes.
type Export struct {
	Prefixes []netip.Prefix
	Attributes
}

// Attributes are sent with a route.
type Attributes struct {
	Communities     []Community
	LocalPreference *uint32
}

// Community has two numbers of 16 bits, or for a large community three of 32.
type Community []uint32

// ParseCommunity reads numbers separated by colons. It accepts MetalLB's prefix "large:".
func ParseCommunity(text string) (Community, bool) {
	text, large := strings.CutPrefix(text, "large:")
	parts := strings.Split(text, ":")
	bits := map[int]int{2: 16, 3: 32}[len(parts)]
	if bits == 0 || large && len(parts) != 3 {
		return nil, false
	}
	var community Community
	for _, part := range parts {
		number, err := strconv.ParseUint(part, 10, bits)
		if err != nil {
			return nil, false
		}
		community = append(community, uint32(number&math.MaxUint32))
	}
	return community, true
}

// CheckPassword refuses what BIRD's file cannot hold, since its strings have no escapes. The error omits the password.
func CheckPassword(password string) error {
	unfit := func(r rune) bool { return r == '"' || r < ' ' || r > '~' }
	if password == "" || len(password) > maxPassword || strings.ContainsFunc(password, unfit) {
		return fmt.Errorf("a password must have 1 to %d printable ASCII characters, and no double quote", maxPassword)
	}
	return nil
}

// safeName matches what has no special meaning inside either kind of BIRD's quotes.
var safeName = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

func (c Config) check() error {
	names := slices.Clone(c.Interfaces)
	for _, peer := range c.Peers {
		names = append(names, peer.Name)
		if peer.Address.Zone() != "" || peer.Source.Zone() != "" {
			return fmt.Errorf("peer %q has an address with a zone", peer.Name)
		}
		if err := CheckPassword(peer.Password); err != nil && peer.Password != "" {
			return fmt.Errorf("peer %q: %w", peer.Name, err)
		}
	}
	for _, name := range names {
		if !safeName.MatchString(name) {
			return fmt.Errorf("%q cannot name a peer or an interface", name)
		}
	}
	return nil
}
