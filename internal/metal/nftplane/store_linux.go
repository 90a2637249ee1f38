package nftplane

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/internal/metal/replication"
)

// store is the kernel's flows as replication sees them. It is safe for concurrent use.
type store struct {
	endpoints *endpoints
	local     *localAddresses
	closers   []func() error

	// reading and writing each have their own sockets, so that a long listing does not hold up the copies.
	reading, writing sync.Mutex
	reader, writer   flowTables
	events           *conntrack.Events
	// journal is what the journal of pins held at journalRead.
	journal     map[flow.ID]flow.Flow
	journalRead time.Time
}

// OpenStore implements replication.Source.
func (p *Plane) OpenStore() (replication.Store, error) {
	s := &store{endpoints: p.endpoints}
	if err := s.connect(p.name); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *store) connect(table string) (err error) {
	for _, tables := range []*flowTables{&s.reader, &s.writer} {
		if *tables, err = openFlowTables(table); err != nil {
			return err
		}
		s.closers = append(s.closers, tables.close)
	}
	if s.local, err = watchAddresses(); err != nil {
		return err
	}
	s.closers = append(s.closers, s.local.close)
	if s.events, err = conntrack.Subscribe(); err != nil {
		return err
	}
	s.closers = append(s.closers, s.events.Close)
	return nil
}

func (s *store) Close() error { return closeAll(s.closers) }

func (s *store) Admits(f flow.Flow) bool { return s.endpoints.admits(f) }

func (s *store) Held() ([]netip.Addr, error) {
	local, err := s.local.current()
	s.endpoints.mu.Lock()
	defer s.endpoints.mu.Unlock()
	var held []netip.Addr
	for _, vip := range s.endpoints.vips {
		if local[vip.Addr] {
			held = append(held, vip.Addr)
		}
	}
	return held, err
}

// isOurs leaves out the entries of IPVS, which share the zone.
func isOurs(entry conntrack.Entry) bool {
	return entry.DNAT && entry.Zone == conntrack.HolderZone && entry.Source.Addr() == entry.Server.Addr()
}

func (s *store) Changes(visit func(flow.Flow)) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	eventsErr := s.events.Drain(func(entry conntrack.Entry) {
		if isOurs(entry) {
			visit(flowOf(entry))
		}
	})
	now := time.Now()
	if !s.endpoints.makesPins() {
		s.journal, s.journalRead = nil, now
		return eventsErr
	}
	journal, err := s.reader.nftables.journal()
	if err != nil {
		return errors.Join(eventsErr, err)
	}
	for id, pin := range journal {
		if s.journal[id] != pin {
			visit(pin)
		}
	}
	if now.Sub(s.journalRead) > journalTimeout*3/4 && !s.journalRead.IsZero() {
		eventsErr = errors.Join(eventsErr, flow.ErrMissed)
	}
	s.journal, s.journalRead = journal, now
	return eventsErr
}

func (s *store) List() (map[flow.ID]flow.Flow, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	flows := map[flow.ID]flow.Flow{}
	err := s.reader.conntrack.List(true, func(entry conntrack.Entry) {
		if f := flowOf(entry); isOurs(entry) && f.Lasting() {
			flows[f.ID] = f
		}
	})
	return flows, errors.Join(err, addLastingPins(flows, s.reader.nftables.pins))
}

// writes is a batch of flows, sorted by what the kernel is asked to do.
type writes struct {
	deleted, added, replaced []conntrack.Entry
	elements                 edits
}

func (s *store) Write(flows []flow.Flow) error {
	local, err := s.local.current()
	if err != nil {
		return err
	}
	w := writes{elements: edits{}}
	s.endpoints.mu.Lock()
	for _, f := range flows {
		w.add(f, local)
		if server := s.endpoints.replicated(f); server != nil && server.Persistence > 0 && f.Lasting() {
			w.elements.client(affinitySet(server.Key, f.Backend), f.Client.Addr(), server.Persistence)
		}
	}
	s.endpoints.mu.Unlock()

	s.writing.Lock()
	defer s.writing.Unlock()
	table := s.writer.conntrack
	deleteErr := table.Delete(w.deleted)
	_, addErr := table.Add(w.added)
	return errors.Join(deleteErr, addErr, table.Replace(w.replaced), s.writer.nftables.write(w.elements))
}

// add lets a peer only add to the flows of a VIP that this host holds. Packets keep those up to date.
func (w *writes) add(f flow.Flow, local map[netip.Addr]bool) {
	held := local[f.Server.Addr()]
	entry := conntrack.Entry{
		ID: f.ID, Backend: f.Backend, Source: netip.AddrPortFrom(f.Server.Addr(), f.SourcePort),
		Zone: conntrack.HolderZone, State: f.State, Timeout: lifetime(f),
	}
	// A UDP flow is never pinned to the director itself.
	gone := f.State == flow.Closed || f.Pin && f.Protocol == flow.UDP && local[f.Backend.Addr()]
	switch {
	case gone && held:
	case gone && f.Pin:
		w.elements.pin(f, remove)
	case gone:
		w.deleted = append(w.deleted, entry)
	case held && f.Pin:
		w.elements.pin(f, ensure)
	case held:
		w.added = append(w.added, entry)
	case f.Pin:
		w.elements.pin(f, replace)
	default:
		w.replaced = append(w.replaced, entry)
	}
}
