package nftplane

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// intent is what is to become of an element.
type intent int

const (
	// ensure adds an element unless its key is there.
	ensure intent = iota
	replace
	remove
)

type edit struct {
	element nftables.SetElement
	intent  intent
}

type setID struct {
	family nftables.TableFamily
	name   string
}

// edits are changes of timed sets, by set and key.
type edits map[setID]map[string]edit

func (e edits) add(addr netip.Addr, set string, change edit) {
	id := setID{nftables.TableFamilyIPv6, set}
	if addr.Is4() {
		id.family = nftables.TableFamilyIPv4
	}
	if e[id] == nil {
		e[id] = map[string]edit{}
	}
	e[id][string(change.element.Key)] = change
}

func (e edits) pin(pin flow.Flow, intent intent) {
	element := nftables.SetElement{Key: pinKey(pin.ID), Val: pin.Backend.Addr().AsSlice(), Timeout: lifetime(pin)}
	e.add(pin.Server.Addr(), pinMap(pin.Protocol), edit{element, intent})
	// This director may have seen an earlier connection on these ports close, but not the SYN of this one.
	// As master it would then take the pin for closed, and have it deleted on the others.
	if pin.Protocol == flow.TCP && intent == replace {
		e.add(pin.Server.Addr(), setClosing, edit{nftables.SetElement{Key: element.Key}, remove})
	}
}

func (e edits) client(set string, client netip.Addr, timeout time.Duration) {
	e.add(client, set, edit{nftables.SetElement{Key: client.AsSlice(), Timeout: timeout}, replace})
}

// write applies edits through netlink. It skips a set that does not exist, whose server has gone or is yet to come.
func (c *client) write(all edits) error {
	// A transaction's list of elements must fit into one attribute.
	const chunk = 400
	var errs []error
	for id, byKey := range all {
		list := make([]edit, 0, len(byKey))
		for _, change := range byKey {
			list = append(list, change)
		}
		for some := range slices.Chunk(list, chunk) {
			err := c.transact(id, some)
			if err != nil {
				// A packet or a timeout may have changed an element since it was looked up.
				err = c.transact(id, some)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, fmt.Errorf("write to the nftables set %s: %w", id.name, err))
			}
		}
	}
	return errors.Join(errs...)
}

// transact looks the keys up first, because one missing or clashing element fails a whole transaction.
func (c *client) transact(id setID, list []edit) error {
	lookups := make([]nlsock.Message, len(list))
	for i, change := range list {
		key := nlsock.Nested(unix.NFTA_SET_ELEM_KEY, nlsock.Attribute(unix.NFTA_DATA_VALUE, change.element.Key...))
		lookups[i] = c.request(uint8(id.family), unix.NFT_MSG_GETSETELEM, 0,
			nlsock.String(unix.NFTA_SET_ELEM_LIST_SET, id.name),
			nlsock.Nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, nlsock.Nested(unix.NFTA_LIST_ELEM, key)))
	}
	missing, err := c.socket.Do(lookups)
	if err != nil {
		return err
	}
	var deleted, added []nftables.SetElement
	for i, change := range list {
		exists := missing[i] == nil
		if exists && change.intent != ensure {
			deleted = append(deleted, nftables.SetElement{Key: change.element.Key})
		}
		if change.intent == replace || change.intent == ensure && !exists {
			added = append(added, change.element)
		}
	}
	set := &nftables.Set{Table: &nftables.Table{Name: c.table, Family: id.family}, Name: id.name, HasTimeout: true}
	if len(deleted) > 0 {
		err = c.writer.SetDeleteElements(set, deleted)
	}
	if len(added) > 0 {
		err = errors.Join(err, c.writer.SetAddElements(set, added))
	}
	return errors.Join(err, c.writer.Flush())
}
