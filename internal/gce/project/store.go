package project

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// A tick orders reads and writes, so that a slow list cannot undo what a later
// read or write has taught.
type tick uint64

type entry struct {
	// resource is nil when it is known to be gone.
	resource model.Resource
	asOf     tick
}

// A term is one way to look resources up; exactly one field is set.
type term struct {
	base model.Base
	ip   netip.Addr
	uses model.Key
	// service is the "namespace/name" in a description.
	service string
	// kind lists the cluster's instance groups, or all endpoint groups.
	kind model.Kind
}

// store is the indexed view of the project. It does no I/O.
type store struct {
	cfg model.Config

	mu         sync.RWMutex
	clock      tick
	entries    map[model.Key]entry
	index      map[term]map[model.Key]struct{}
	deniedTags map[string]int
	// idle holds the addresses that the cluster reserved, and that no rule is on.
	idle map[model.Key]model.Address
	// emptySince says when each group without members was first seen so.
	emptySince map[model.Key]time.Time
}

func newStore(cfg model.Config) *store {
	return &store{
		cfg: cfg, entries: map[model.Key]entry{}, index: map[term]map[model.Key]struct{}{},
		deniedTags: map[string]int{}, idle: map[model.Key]model.Address{}, emptySince: map[model.Key]time.Time{},
	}
}

func (s *store) now() tick {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock++
	return s.clock
}

func (s *store) get(key model.Key) model.Resource {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key].resource
}

// wrote records the effect of our own write; nil is a deletion.
func (s *store) wrote(key model.Key, resource model.Resource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clock++
	s.set(key, resource, s.clock)
}

// read records a complete read that began at the given tick: of the keys that
// it covered, those it did not find are gone.
func (s *store) read(began tick, covered []model.Key, found model.Resources) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.AppendSeq(slices.Clone(covered), maps.Keys(found)) {
		if s.entries[key].asOf < began {
			s.set(key, found[key], began)
		}
	}
}

// forgetDeleted drops the records of deletions that no read in flight predates.
func (s *store) forgetDeleted(before tick) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.entries, func(_ model.Key, e entry) bool { return e.resource == nil && e.asOf < before })
}

func (s *store) set(key model.Key, resource model.Resource, asOf tick) {
	old := s.entries[key].resource
	for _, t := range s.terms(old) {
		delete(s.index[t], key)
		if len(s.index[t]) == 0 {
			delete(s.index, t)
		}
	}
	for _, t := range s.terms(resource) {
		if s.index[t] == nil {
			s.index[t] = map[model.Key]struct{}{}
		}
		s.index[t][key] = struct{}{}
	}
	s.countDenies(old, -1)
	s.countDenies(resource, +1)
	s.entries[key] = entry{resource: resource, asOf: asOf}
	delete(s.idle, key)
	s.findIdle(model.IPOf(old))
	s.findIdle(model.IPOf(resource))
	endpoints, _ := resource.(model.EndpointGroup)
	if key.Zone == "" || resource == nil || len(model.MembersOf(resource)) > 0 || endpoints.Unread {
		delete(s.emptySince, key)
	} else if s.emptySince[key].IsZero() {
		s.emptySince[key] = time.Now()
	}
}

func (s *store) emptyFor(resources model.Resources) map[model.Key]time.Duration {
	s.mu.RLock()
	defer s.mu.RUnlock()
	durations := map[model.Key]time.Duration{}
	for key := range resources {
		if since, empty := s.emptySince[key]; empty {
			durations[key] = time.Since(since)
		}
	}
	return durations
}

// expireEndpoints has the members read anew of those endpoint groups that were read or written longest ago.
func (s *store) expireEndpoints(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var entries []entry
	for key := range s.index[term{kind: model.KindEndpointGroup}] {
		if group, _ := s.entries[key].resource.(model.EndpointGroup); len(group.Members) > 0 && !group.Unread {
			entries = append(entries, s.entries[key])
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.asOf, b.asOf) })
	for _, oldest := range entries[:min(count, len(entries))] {
		group, _ := oldest.resource.(model.EndpointGroup)
		group.Unread = true
		s.set(group.Key(), group, oldest.asOf)
	}
}

func (s *store) findIdle(ip netip.Addr) {
	ruled := false
	for key := range s.index[term{ip: ip}] {
		ruled = ruled || key.Kind == model.KindForwardingRule
	}
	for key := range s.index[term{ip: ip}] {
		if address, ok := s.entries[key].resource.(model.Address); ok && !ruled && reservedByCluster(s.cfg, address) {
			s.idle[key] = address
		} else {
			delete(s.idle, key)
		}
	}
}

func (s *store) idleAddresses() []model.Address {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.idle))
}

func (s *store) countDenies(resource model.Resource, delta int) {
	if firewall, ok := resource.(model.Firewall); ok && len(firewall.Denied) > 0 {
		for _, tag := range firewall.Tags {
			s.deniedTags[tag] += delta
			if s.deniedTags[tag] == 0 {
				delete(s.deniedTags, tag)
			}
		}
	}
}

func (s *store) terms(resource model.Resource) []term {
	if resource == nil {
		return nil
	}
	terms := []term{{base: resource.Key().Base()}, {service: model.OwnerOf(resource).Service}}
	uses := func(keys ...model.Key) {
		for _, key := range keys {
			if key.Base() == "" {
				terms = append(terms, term{uses: key})
			}
		}
	}
	switch r := resource.(type) {
	case model.Address:
		terms = append(terms, term{ip: r.IP})
	case model.ForwardingRule:
		terms = append(terms, term{ip: r.IP})
		if r.Internal {
			uses(s.cfg.KeyOf(r.Target))
		}
	case model.Firewall:
		for _, destination := range r.Destinations {
			terms = append(terms, term{ip: destination.Addr()})
		}
	case model.TargetPool:
		uses(s.cfg.KeyOf(r.Check))
	case model.BackendService:
		uses(s.cfg.KeyOf(r.Check))
		uses(r.Groups...)
	case model.InstanceGroup, model.EndpointGroup:
		terms = append(terms, term{kind: r.Key().Kind})
	}
	return slices.DeleteFunc(terms, func(t term) bool { return t == term{} })
}

// reservedByCluster needs both the description and the name to say so.
func reservedByCluster(cfg model.Config, address model.Address) bool {
	return address.Owner.UID != "" && address.Owner.Cluster == cfg.ClusterID &&
		address.Key().Base() == model.BaseOf(address.Owner.UID)
}

// find returns the resources under any of the terms.
func (s *store) find(terms ...term) model.Resources {
	s.mu.RLock()
	defer s.mu.RUnlock()
	found := model.Resources{}
	for _, t := range terms {
		for key := range s.index[t] {
			found[key] = s.entries[key].resource
		}
	}
	return found
}

func (s *store) keysOfKind(kind model.Kind) []model.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var keys []model.Key
	for key, e := range s.entries {
		if key.Kind == kind && e.resource != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

// users returns those that refer to a shared resource, other than one
// Service's own. It stops at the first that is another Service's: that settles
// the matter, and there may be thousands.
func (s *store) users(shared model.Key, except model.Base) []model.Key {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var users []model.Key
	for key := range s.index[term{uses: shared}] {
		base := key.Base()
		if base == "" || base != except {
			users = append(users, key)
			if base != "" {
				break
			}
		}
	}
	return users
}

func (s *store) denied() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.deniedTags))
}
