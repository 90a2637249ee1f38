package fake

import (
	"net/http"
	"net/netip"

	"google.golang.org/api/compute/v1"
)

// allocator hands out IPs, each at most once, so that a client that lets go of
// an IP cannot get it back by luck.
type allocator struct {
	spent   map[netip.Addr]bool
	cursors map[netip.Prefix]netip.Addr
}

func newAllocator() allocator {
	return allocator{spent: map[netip.Addr]bool{}, cursors: map[netip.Prefix]netip.Addr{}}
}

// peek returns the next unspent IP of a range. Storing a resource spends it.
func (a *allocator) peek(pool netip.Prefix) (netip.Addr, error) {
	ip, ok := a.cursors[pool]
	if !ok {
		ip = pool.Addr().Next().Next() // after the network's and the gateway's
	}
	for a.spent[ip] {
		ip = ip.Next()
	}
	a.cursors[pool] = ip
	if !pool.Contains(ip) {
		return netip.Addr{}, refusal(http.StatusBadRequest, "ipSpaceExhausted", "IP space of '%s' is exhausted.", pool).delivered(inOperation)
	}
	return ip, nil
}

func (a *allocator) spend(ip string) {
	if parsed := parseIP(ip); parsed.IsValid() {
		a.spent[parsed] = true
	}
}

// assign sets an empty IP field to the next IP of a range.
func (a *allocator) assign(field *string, pool netip.Prefix) error {
	ip, err := a.peek(pool)
	if err == nil {
		*field = ip.String()
	}
	return err
}

func rangeOf(subnetwork *compute.Subnetwork) netip.Prefix {
	prefix, _ := parseRange(subnetwork.IpCidrRange)
	return prefix
}

// checkFreeInternalIP checks an internal IP that no rule or address holds.
func (c *Cloud) checkFreeInternalIP(field string, ip netip.Addr, subnetwork *compute.Subnetwork) error {
	if c.live.instances.withIP(ip) != nil {
		return errIPInUse(ip)
	}
	if !rangeOf(subnetwork).Contains(ip) {
		return errOutsideSubnetwork(field, ip)
	}
	return nil
}

func errIPInUse(ip netip.Addr) *apiError {
	return refusal(http.StatusConflict, "ipInUseByAnotherResource", "IP '%s' is already being used by another resource.", ip).delivered(inOperation)
}

func errOutsideSubnetwork(field string, ip netip.Addr) error {
	return errInvalid(field, ip, "Requested internal IP address is outside the network/subnetwork range.")
}

func errNotAllocated(field string, ip netip.Addr) error {
	return errInvalid(field, ip, "Specified IP address is not allocated to the project or does not belong to the specified scope.")
}

func errTierMismatch(tier string) error {
	return errInvalid("resource.networkTier", tier, "The network tier of the IP address and of the forwarding rule must be the same.")
}
