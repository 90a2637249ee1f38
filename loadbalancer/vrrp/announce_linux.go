package vrrp

import (
	"context"
	"fmt"

	"github.com/google/nftables"
	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/nft"
)

// muteAnnouncements needs nft, and Linux 5.16 or later. Answers to neighbours' questions still pass.
func muteAnnouncements(ctx context.Context, table string, addresses []linkAddress) error {
	writer, err := knftables.New(knftables.NetDevFamily, table)
	if err != nil {
		return fmt.Errorf("nftables is not usable: %w", err)
	}
	tx := writer.NewTransaction()
	// Adding it first lets the deletion succeed whether it was there or not.
	tx.Add(&knftables.Table{})
	tx.Delete(&knftables.Table{})
	tx.Add(&knftables.Table{})
	tx.Add(&knftables.Set{Name: "held-ip", TypeOf: "ip saddr", Timeout: new(muteFor)})
	tx.Add(&knftables.Set{Name: "held-ip6", TypeOf: "ip6 saddr", Timeout: new(muteFor)})
	links := map[string]bool{}
	for _, at := range addresses {
		set := "held-ip"
		if at.addr.Is6() {
			set = "held-ip6"
		}
		tx.Add(&knftables.Element{Set: set, Key: []string{at.addr.String()}})
		links[at.link] = true
	}
	for link := range links {
		chain := "mute-" + link
		tx.Add(&knftables.Chain{
			Name:     chain,
			Device:   &link,
			Type:     new(knftables.FilterType),
			Hook:     new(knftables.EgressHook),
			Priority: new(knftables.FilterPriority),
		})
		// The loopback interface ignores them. A drop would make keepalived log an error for each.
		tx.Add(&knftables.Rule{Chain: chain, Rule: "arp saddr ip @held-ip arp daddr ip @held-ip fwd to lo"})
		tx.Add(&knftables.Rule{
			Chain: chain, Rule: "ip6 daddr ff02::1 ip6 saddr @held-ip6 icmpv6 type nd-neighbor-advert fwd to lo",
		})
	}
	return writer.Run(ctx, tx)
}

func unmuteAnnouncements(table string) error {
	return nft.DeleteTable(nftables.TableFamilyNetdev, table)
}
