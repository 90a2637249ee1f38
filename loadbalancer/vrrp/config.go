// Package vrrp drives a keepalived that runs on its own, for VRRP only. The two
// share a folder, in which keepalived finds its configuration and track files.
package vrrp

import (
	"bytes"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The files in the shared folder. keepalived's command line names the first three.
const (
	configFile      = "keepalived.conf"
	pidFile         = "keepalived.pid"
	childPIDFile    = "vrrp.pid"
	candidateFile   = "keepalived.candidate"
	retiredFile     = "retired.addresses"
	maintenanceFile = "maintenance.track"
	// pendingFile exists from before the configuration is replaced until
	// keepalived has read it, so that a crash in between loses no reload.
	pendingFile = "reload.pending"
	// reloadFile is deleted by keepalived when it has read its configuration.
	reloadFile  = "reload.running"
	trackSuffix = ".track"
	quietPrefix = "quiet_"
)

// Bounds of an advert interval in VRRPv3.
const (
	MinAdvertInterval = 10 * time.Millisecond
	MaxAdvertInterval = 40950 * time.Millisecond
)

// quietPenalty is taken off the priority while an interface receives nothing.
// That moves no VIP, as nothing preempts. But when a partition heals and two
// masters meet, the one that was cut off loses.
const quietPenalty = 100

// safeText matches text that has no special meaning to keepalived's parser.
var safeText = regexp.MustCompile(`^[A-Za-z0-9_./-]+$`)

// Instance is one virtual router. All of its VIPs move together.
type Instance struct {
	// Name is made of letters, digits and underscores.
	Name           string
	RouterID       uint8
	AdvertInterval time.Duration
	Link           Link
	VIPs           []netip.Addr
	// Unfit gives the VIPs up, without a reload.
	Unfit bool
	// Yielding gives the VIPs up like Unfit, but takes them back if no other host answers for them.
	Yielding bool
	// Unconfirmed keeps a new or faulted instance in FAULT, and leaves a running one alone. Set
	// it when the caller knows enough to go on serving, but not to start. keepalived's command
	// line faults every instance at its start, so that it never acts on an old file by itself.
	Unconfirmed bool
	// ServedElsewhere is the caller's word that another host has the VIPs. It
	// counts for Yielding where unicast peers are behind a router, and so cannot be probed.
	ServedElsewhere bool
	Preference      Preference
}

// Preference is a host's place in an instance's elections. With the zero value, its address decides.
type Preference int

// The preferences. A Favourite takes over before any Reserve, but takes nothing from a master.
const (
	Favourite Preference = iota + 1
	Reserve
)

// priority leaves a Favourite's timer well ahead of the others'. Less quietPenalty, it is still below them all.
func (i Instance) priority() int {
	switch i.Preference {
	case Favourite:
		return lowestPriority + quietPenalty - 1
	case Reserve:
		return (lowestPriority + i.Link.priority()) / 2
	default:
		return i.Link.priority()
	}
}

// placeholder is the one address that an instance advertises. Directors whose
// advertised lists differ ignore each other and both become master, so the
// VIPs, which directors learn at different times, are kept out of that list.
func (i Instance) placeholder() netip.Addr {
	if i.Link.IPv6 {
		return netip.AddrFrom16([16]byte{0xfe, 0x80, 13: 77, 15: i.RouterID})
	}
	return netip.AddrFrom4([4]byte{169, 254, 77, i.RouterID})
}

func (i Instance) unfitFile() string { return i.Name + trackSuffix }
func quietFile(link string) string   { return quietPrefix + link + trackSuffix }

func (i Instance) check() error {
	switch {
	case !safeText.MatchString(i.Name) || strings.Contains(i.Name, "/"):
		return fmt.Errorf("%q cannot name a VRRP instance", i.Name)
	case CheckInterfaceName(i.Link.Name) != nil:
		return CheckInterfaceName(i.Link.Name)
	case i.RouterID == 0 || i.AdvertInterval < MinAdvertInterval || i.AdvertInterval > MaxAdvertInterval:
		return fmt.Errorf("instance %s has router ID %d and advert interval %s", i.Name, i.RouterID, i.AdvertInterval)
	case slices.ContainsFunc(slices.Concat(i.VIPs, i.Link.Peers), func(a netip.Addr) bool {
		return !a.IsValid() || a.Zone() != ""
	}),
		i.Link.Source.Zone() != "":
		// A zone is free text.
		return fmt.Errorf("instance %s has an invalid address, or one with a zone", i.Name)
	default:
		return nil
	}
}

// CheckInterfaceName refuses a name that Linux or keepalived's parser would not take as it is.
func CheckInterfaceName(name string) error {
	if !safeText.MatchString(name) || strings.Contains(name, "/") || len(name) > 15 {
		return fmt.Errorf("%q is not an interface name: use up to 15 letters, digits, dots, dashes and underscores",
			name)
	}
	return nil
}

// render returns keepalived.conf. Equal instances give equal bytes.
func render(dir string, instances []Instance) ([]byte, error) {
	var out bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	list := func(keyword string, addresses ...netip.Addr) {
		if len(addresses) > 0 {
			line("  %s {", keyword)
			for _, address := range slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare)) {
				line("    %s", address)
			}
			line("  }")
		}
	}
	tracked := map[string]bool{}
	track := func(file string, weight int) {
		if !tracked[file] {
			tracked[file] = true
			line("track_file %s {\n  file %s\n  weight %d\n}", file, filepath.Join(dir, file), weight)
		}
	}

	line("# Written by holdfast-agent, which overwrites any edit.")
	// Without a router_id, keepalived looks its host name up, and waits for DNS at every start and test.
	line("global_defs {\n  router_id holdfast\n  vrrp_version 3\n  vrrp_priority -20\n  dynamic_interfaces")
	line("  reload_file %s", filepath.Join(dir, reloadFile))
	// When two masters meet, the loser's last advert makes the winner announce the VIPs again.
	line("  vrrp_higher_prio_send_advert true")
	line("  vrrp_garp_master_delay %.0f\n  vrrp_garp_lower_prio_delay %.0f",
		repeatAfter.Seconds(), repeatAfterClash.Seconds())
	line("  vrrp_garp_master_refresh %.0f\n}", refreshInterval.Seconds())
	byName := func(a, b Instance) int { return strings.Compare(a.Name, b.Name) }
	for _, i := range slices.SortedFunc(slices.Values(instances), byName) {
		if err := i.check(); err != nil {
			return nil, err
		}
		// With weight 0, any content but 0 means FAULT.
		track(maintenanceFile, 0)
		track(i.unfitFile(), 0)
		track(quietFile(i.Link.Name), -quietPenalty)

		line("vrrp_instance %s {\n  state BACKUP\n  nopreempt", i.Name)
		line("  interface %s\n  virtual_router_id %d\n  priority %d", i.Link.Name, i.RouterID, i.priority())
		line("  advert_int %s", strconv.FormatFloat(i.AdvertInterval.Seconds(), 'f', 2, 64))
		if len(i.Link.Peers) > 0 && i.Link.Source.IsValid() {
			line("  unicast_src_ip %s", i.Link.Source)
		}
		list("unicast_peer", i.Link.Peers...)
		list("virtual_ipaddress", i.placeholder())
		list("virtual_ipaddress_excluded", i.VIPs...)
		line("  track_file {\n    %s\n    %s\n    %s\n  }\n}", maintenanceFile, i.unfitFile(), quietFile(i.Link.Name))
	}
	return out.Bytes(), nil
}

// configured is an instance as a configuration file has it.
type configured struct {
	name, link     string
	advertInterval time.Duration
	placeholder    netip.Addr
	vips, peers    []netip.Addr
}

// addresses returns all that the instance's master has.
func (i configured) addresses() []linkAddress {
	addresses := []linkAddress{{i.link, i.placeholder}}
	for _, vip := range i.vips {
		addresses = append(addresses, linkAddress{i.link, vip})
	}
	return addresses
}

func addressesOfAll(instances []configured) []linkAddress {
	var addresses []linkAddress
	for _, i := range instances {
		addresses = append(addresses, i.addresses()...)
	}
	return addresses
}

func vipsOf(instances []configured) []netip.Addr {
	var vips []netip.Addr
	for _, i := range instances {
		vips = append(vips, i.vips...)
	}
	return vips
}

// parse reads back what render wrote.
func parse(config []byte) []configured {
	var instances []configured
	var block string
	for line := range strings.Lines(string(config)) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if words[0] == "vrrp_instance" && len(words) > 1 {
			instances = append(instances, configured{name: words[1]})
		}
		if len(instances) == 0 {
			continue
		}
		last := &instances[len(instances)-1]
		switch address, err := netip.ParseAddr(words[0]); {
		case words[0] == "interface" && len(words) > 1:
			last.link = words[1]
		case words[0] == "advert_int" && len(words) > 1:
			last.advertInterval, _ = time.ParseDuration(words[1] + "s")
		case err != nil:
			block = words[0]
		case block == "unicast_peer":
			last.peers = append(last.peers, address)
		case block == "virtual_ipaddress":
			last.placeholder = address
		case block == "virtual_ipaddress_excluded":
			last.vips = append(last.vips, address)
		}
	}
	return instances
}
