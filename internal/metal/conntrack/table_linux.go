package conntrack

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/internal/metal/nlsock"
)

// Table is the conntrack table of the network namespace that it was opened in. It is not safe for concurrent use.
type Table struct{ socket *nlsock.Socket }

// Open connects to conntrack.
func Open() (*Table, error) {
	socket, err := nlsock.Open(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("connect to conntrack: %w", err)
	}
	return &Table{socket}, nil
}

// Close closes the socket.
func (t *Table) Close() error { return t.socket.Close() }

// List visits the entries that have DNAT, or those that lack it, in every zone and both families.
func (t *Table) List(dnat bool, visit func(Entry)) error {
	var status uint32
	if dnat {
		status = statusDNAT
	}
	// Kernels before 5.15 ignore this filter.
	request := slices.Concat([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, 0},
		nlsock.Uint32(nl.CTA_STATUS, status), nlsock.Uint32(attributeStatusMask, statusDNAT))
	err := t.socket.Query(nlsock.Message{Type: messageGet, Flags: unix.NLM_F_DUMP, Data: request},
		func(message nlsock.Message) {
			if entry, ok := decode(message); ok && entry.DNAT == dnat {
				visit(entry)
			}
		})
	if err != nil {
		return fmt.Errorf("list the conntrack entries: %w", err)
	}
	return nil
}

// Delete deletes those of the entries that exist.
func (t *Table) Delete(entries []Entry) error {
	_, err := t.do(entries, Entry.deletion, unix.ENOENT)
	return err
}

// Add creates entries with DNAT and SNAT. It returns those that an existing entry is in the way of.
func (t *Table) Add(entries []Entry) (clashing []Entry, err error) {
	return t.do(entries, Entry.creation, unix.EEXIST)
}

// Replace is Add, but deletes the entries that are in the way.
func (t *Table) Replace(entries []Entry) error {
	clashing, err := t.Add(entries)
	_, replyErr := t.do(clashing, Entry.deletionByReply, unix.ENOENT)
	deleteErr := t.Delete(clashing)
	_, addErr := t.Add(clashing)
	return errors.Join(err, replyErr, deleteErr, addErr)
}

// do makes a request for each entry. It returns the entries that met the expected error, and the first other error.
func (t *Table) do(entries []Entry, request func(Entry) nlsock.Message, expected error) (met []Entry, err error) {
	const chunk = 1024
	for some := range slices.Chunk(entries, chunk) {
		requests := make([]nlsock.Message, len(some))
		for i, entry := range some {
			requests[i] = request(entry)
		}
		results, socketErr := t.socket.Do(requests)
		if socketErr != nil {
			return met, fmt.Errorf("write to conntrack: %w", socketErr)
		}
		for i, result := range results {
			switch {
			case errors.Is(result, expected):
				met = append(met, some[i])
			case result == nil || err != nil:
			case errors.Is(result, unix.ENOMEM):
				err = errors.New("the conntrack table is full: raise net.netfilter.nf_conntrack_max")
			default:
				err = fmt.Errorf("write the conntrack entry of %s: %w", some[i].ID, result)
			}
		}
	}
	return met, err
}
