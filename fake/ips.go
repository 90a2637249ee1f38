package fake

import (
	"net/http"
	"net/netip"
	"slices"

	"google.golang.org/api/compute/v1"
)

// allocator hands out IPs, each at most once, so that a client that lets go of
// an IP cannot get it back by luck.
type allocator struct {
	spent   map[netip.Addr][]ipSpace
	cursors map[ipPool]netip.Addr
}

// An ipPool is a range that IPs are taken from.
type ipPool struct {
	prefix netip.Prefix
	space  ipSpace
}

func newAllocator() allocator {
	return allocator{spent: map[netip.Addr][]ipSpace{}, cursors: map[ipPool]netip.Addr{}}
}

// assign sets an empty IP field to the next unspent IP of a pool. Storing the resource spends it.
func (a *allocator) assign(field *string, pool ipPool) error {
	ip, ok := a.cursors[pool]
	if !ok {
		ip = pool.prefix.Addr().Next().Next() // after the network's and the gateway's
	}
	for slices.ContainsFunc(a.spent[ip], pool.space.overlaps) {
		ip = ip.Next()
	}
	a.cursors[pool] = ip
	if !pool.prefix.Contains(ip) {
		return refusal(http.StatusBadRequest, "ipSpaceExhausted", "IP space of '%s' is exhausted.", pool.prefix).
			delivered(inOperation)
	}
	*field = ip.String()
	return nil
}

// spend uses up an IPv4 address, or the one that an IPv6 range embeds.
func (a *allocator) spend(ip netip.Addr, space ipSpace) {
	ip = embeddedIPv4(ip)
	if ip.IsValid() && !slices.Contains(a.spent[ip], space) {
		a.spent[ip] = append(a.spent[ip], space)
	}
}

func poolOf(subnetwork *compute.Subnetwork) ipPool {
	space := ipSpace{network: refOf(subnetwork.Network), subnetwork: refOf(subnetwork.SelfLink)}
	return ipPool{prefix: rangeOf(subnetwork), space: space}
}

func rangeOf(subnetwork *compute.Subnetwork) netip.Prefix {
	prefix, _ := parseRange(subnetwork.IpCidrRange)
	return prefix
}

// checkFreeInternalIP checks an internal IP that no rule or address holds.
func (c *Cloud) checkFreeInternalIP(field string, ip netip.Addr, subnetwork *compute.Subnetwork) error {
	if c.live.holdersOf(ip, poolOf(subnetwork).space).vm != nil {
		return errIPInUse(ip)
	}
	if !rangeOf(subnetwork).Contains(ip) && !ipv6PrefixOf(subnetwork, internal).Contains(ip) {
		return errOutsideSubnetwork(field, ip)
	}
	return nil
}

func errIPInUse(ip netip.Addr) *apiError {
	return refusal(http.StatusConflict, "ipInUseByAnotherResource",
		"IP '%s' is already being used by another resource.", ip).delivered(inOperation)
}

func errOutsideSubnetwork(field string, ip netip.Addr) error {
	return errInvalid(field, ip, "Requested internal IP address is outside the network/subnetwork range.")
}

func errNotAllocated(field string, ip netip.Addr) error {
	return errInvalid(field, ip,
		"Specified IP address is not allocated to the project or does not belong to the specified scope.")
}

func errTierMismatch(tier string) error {
	return errInvalid("resource.networkTier", tier,
		"The network tier of the IP address and of the forwarding rule must be the same.")
}

func checkInternalTier(tier string) error {
	if tier != premiumTier {
		return refusal(http.StatusBadRequest, "badRequest",
			"The network tier of an internal IP address must be PREMIUM, but is %s.", tier)
	}
	return nil
}
