package inventory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/internal/refresh"
)

// A Survey is the listings that one set of Nodes needs. It is never changed once made.
type Survey struct {
	inv   *Inventory
	zones []string
	nodes map[*v1.Node]struct{}
	// identities is how the next Survey tells a new Node from a changed one.
	identities map[identity]struct{}
	// needs excludes the listings that began before a Node was first seen.
	needs map[scope]refresh.Need
}

type identity struct {
	name, providerID string
	uid              types.UID
}

// Lookup is what the listings say about one Node's VM.
type Lookup struct {
	Node *v1.Node
	// VM has at least its ID's name.
	VM VM
	// Err is nil if the VM was found. It is refresh.ErrSlow while a listing is under way.
	Err error
	// Unreadable says that Err is a zone's failure, and not the Node's.
	Unreadable bool
}

// State differs whenever Lookups may.
type State struct {
	survey  *Survey
	version uint64
	// zones describes each listing that has failed or is still to come.
	zones string
}

// Survey returns the Survey of the given Nodes, which is the last one if they are the same objects.
func (inv *Inventory) Survey(ctx context.Context, nodes []*v1.Node) (*Survey, error) {
	zones, err := inv.Zones(ctx)
	if err != nil {
		return nil, err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	last := inv.survey
	if last != nil && last.isOf(zones, nodes) {
		return last, nil
	}
	s := &Survey{
		inv: inv, zones: zones, needs: map[scope]refresh.Need{},
		nodes: make(map[*v1.Node]struct{}, len(nodes)), identities: make(map[identity]struct{}, len(nodes)),
	}
	for _, node := range nodes {
		s.add(node, last)
	}
	inv.survey = s
	return s, nil
}

func (s *Survey) isOf(zones []string, nodes []*v1.Node) bool {
	isNew := func(node *v1.Node) bool {
		_, known := s.nodes[node]
		return !known
	}
	return len(s.nodes) == len(nodes) && slices.Equal(s.zones, zones) && !slices.ContainsFunc(nodes, isNew)
}

// add needs the Inventory's lock.
func (s *Survey) add(node *v1.Node, last *Survey) {
	who := identity{node.Name, node.Spec.ProviderID, node.UID}
	s.nodes[node], s.identities[who] = struct{}{}, struct{}{}
	candidates, _ := s.candidates(node) // Lookups reports the error.
	for _, id := range candidates {
		within := s.inv.scopeOf(id)
		need := refresh.Need{After: s.needs[within].After, MaxAge: MaxAge}
		// At the start, a VM that is already listed needs no other look. Later, it may have been recreated.
		_, seen := s.inv.vms[id]
		if last != nil {
			_, seen = last.identities[who]
			need.After = max(need.After, last.needs[within].After)
		}
		if !seen {
			need.After = s.inv.listingLocked(within).Now()
		}
		s.needs[within] = need
	}
}

func (s *Survey) candidates(node *v1.Node) ([]ID, error) {
	ids, err := s.inv.candidatesIn(s.zones, node)
	switch {
	case err != nil:
		return nil, errors.New("have a provider ID that is not gce://PROJECT/ZONE/NAME")
	case ids[0].Project != s.inv.cfg.Project:
		return nil, fmt.Errorf("are outside project %s", s.inv.cfg.Project)
	case !slices.Contains(s.zones, ids[0].Zone):
		return nil, errors.New("are outside the managed zones: check local-zone and multizone in gce.conf")
	default:
		return ids, nil
	}
}

// Update brings the listings up to date, as far as the zones answer in time.
// With fresh, only listings that begin now will do.
func (s *Survey) Update(ctx context.Context, fresh bool) {
	var running sync.WaitGroup
	for within, need := range s.needs {
		listing := s.inv.listing(within)
		if fresh {
			need.After = listing.Now()
		}
		if !listing.Meets(need) || listing.Err() != nil {
			running.Go(func() { _ = listing.Try(ctx, need) }) // Lookups reports the error.
		}
	}
	running.Wait()
}

// Reload lists every zone anew, and also waits for those that failed last time.
func (s *Survey) Reload(ctx context.Context) {
	var running sync.WaitGroup
	for within := range s.needs {
		running.Go(func() { _ = s.inv.listing(within).Reload(ctx) }) // Lookups reports the error.
	}
	running.Wait()
}

// AwaitSlow waits for the listings that are under way, and reports whether there were any.
func (s *Survey) AwaitSlow(ctx context.Context) (waited bool) {
	for within, err := range s.problems() {
		if errors.Is(err, refresh.ErrSlow) {
			waited = true
			_ = s.inv.listing(within).Ensure(ctx, s.needs[within]) // Lookups reports the error.
		}
	}
	return waited
}

// problems returns why each listing that is not good enough is not.
func (s *Survey) problems() map[scope]error {
	problems := map[scope]error{}
	for within, need := range s.needs {
		listing := s.inv.listing(within)
		if err := listing.Err(); err != nil {
			problems[within] = err
		} else if !listing.Meets(need) {
			problems[within] = refresh.ErrSlow
		}
	}
	return problems
}

// State lets a caller keep what it has made of Lookups. Read it first.
func (s *Survey) State() State {
	var zones []string
	for within, err := range s.problems() {
		zones = append(zones, fmt.Sprint(within, err))
	}
	slices.Sort(zones)
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	return State{survey: s, version: s.inv.version, zones: fmt.Sprint(zones)}
}

// Lookups returns an answer for each Node, in no order.
func (s *Survey) Lookups() []Lookup {
	problems := s.problems()
	s.inv.mu.Lock()
	defer s.inv.mu.Unlock()
	lookups := make([]Lookup, 0, len(s.nodes))
	for node := range maps.Keys(s.nodes) {
		lookups = append(lookups, s.lookUp(node, problems))
	}
	return lookups
}

func (s *Survey) lookUp(node *v1.Node, problems map[scope]error) Lookup {
	lookup := Lookup{Node: node, VM: VM{ID: ID{Name: VMName(node)}}}
	candidates, err := s.candidates(node)
	if err != nil {
		lookup.Err = err
		return lookup
	}
	lookup.Err = errors.New("have no VM in the managed zones: check local-zone and multizone in gce.conf")
	if node.Spec.ProviderID != "" {
		lookup.VM.ID = candidates[0]
	}
	for _, id := range candidates {
		known, found := s.inv.vms[id]
		problem := problems[s.inv.scopeOf(id)]
		failed := problem != nil && !errors.Is(problem, refresh.ErrSlow)
		switch {
		case found && failed:
			return Lookup{Node: node, VM: known.VM, Err: zoneFailure(id.Zone), Unreadable: true}
		case found:
			return Lookup{Node: node, VM: known.VM}
		case failed:
			lookup.Err, lookup.Unreadable = zoneFailure(id.Zone), true
		case problem != nil:
			lookup.Err = problem
		}
	}
	return lookup
}

func zoneFailure(zone string) error {
	return fmt.Errorf("cannot be added while the VMs of zone %s cannot be listed", zone)
}

// Err returns the failures of the zones that cannot be listed, or nil.
func (s *Survey) Err() error { return errors.Join(slices.Collect(maps.Values(s.problems()))...) }
