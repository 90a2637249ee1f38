package nftplane

import (
	"context"
	"errors"
	"net/netip"

	"github.com/google/nftables"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/nft"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// Driver returns the driver of the nftables plane.
func Driver(opts Options) dataplane.Driver {
	return dataplane.Driver{
		Open: func() (dataplane.Plane, error) {
			plane, err := Open(opts)
			if err != nil {
				return nil, err
			}
			return plane, nil
		},
		Present: func() bool { return present(opts) },
		Cleanup: func(context.Context) error { return cleanup(opts) },
	}
}

// tableName is that of the IPVS plane's table too, which is of the family inet.
func tableName(opts Options) string { return nft.TableName(opts.Dir) }

// present counts a host whose nftables cannot be read as having none of our tables.
func present(opts Options) bool {
	c, err := openClient(tableName(opts))
	if err != nil {
		return false
	}
	defer func() { _ = c.close() }()
	for _, f := range families() {
		if h, _ := c.header(f); h.exists {
			return true
		}
	}
	return false
}

// cleanup removes the tables, and the conntrack entries of their VIPs. It needs no nft program.
func cleanup(opts Options) (err error) {
	if !present(opts) {
		return nil
	}
	tables, err := openFlowTables(tableName(opts))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tables.close()) }()
	vips := map[netip.Addr]bool{}
	for _, f := range families() {
		err = errors.Join(err, tables.nftables.elements(f, setVIPs, func(e liveElement) {
			vip, _ := netip.AddrFromSlice(e.key)
			vips[vip] = true
		}))
	}
	var ours []conntrack.Entry
	err = errors.Join(err, tables.conntrack.List(true, func(entry conntrack.Entry) {
		if isOurs(entry) && vips[entry.Server.Addr()] {
			ours = append(ours, entry)
		}
	}))
	// The tables go last, because they are the record of which entries are ours.
	if err = errors.Join(err, tables.conntrack.Delete(ours)); err != nil {
		return err
	}
	for _, f := range families() {
		if err := nft.DeleteTable(nftables.TableFamily(f.number), tableName(opts)); err != nil {
			return err
		}
	}
	opts.OnStep(Step{Verb: loadbalancer.Delete, Kind: "packet filter", Name: "nftables"})
	return nil
}
