package nftplane

import (
	"fmt"
	"net/netip"
	"strings"

	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/routing"
)

// cameElsewhere is the bit of the conntrack mark for a connection that did not arrive on its VIP's segment.
// The mark is not replicated, so it names the exception: a copy's replies leave by the segment.
const cameElsewhere = 0x40

// segmentPart returns the chains that mark the replies from a segment's VIPs, for its routing table.
func (f family) segmentPart(link string, mark uint32, vips []netip.Addr) *part {
	p := &part{kind: "segment", name: link}
	addresses := make([]string, len(vips))
	for i, vip := range vips {
		addresses[i] = text(vip)
	}
	toVIP := fmt.Sprintf("ct original %s { %s }", f.destination(), strings.Join(addresses, ", "))
	markReply := fmt.Sprintf("ct direction reply %s ct mark & %#x == 0 meta mark set meta mark & %#x | %#x",
		toVIP, cameElsewhere, ^uint32(routing.MarkMask), mark)
	p.chains = []chain{
		{
			name: "replies/" + link, at: filterAt(knftables.PreroutingHook, knftables.ManglePriority),
			rules: []string{
				markReply,
				fmt.Sprintf("ct direction original iifname != %q %s ct mark set ct mark | %#x",
					link, toVIP, cameElsewhere),
			},
		},
		{
			name:  "own-replies/" + link,
			at:    attachment{knftables.RouteType, knftables.OutputHook, knftables.ManglePriority},
			rules: []string{markReply},
		},
	}
	return p.seal()
}
