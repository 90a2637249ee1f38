package fake

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

// State is the resources of a Cloud, each list sorted by link. Its JSON is the
// format of dumps and state files.
type State struct {
	Addresses        []*compute.Address         `json:"addresses,omitempty"`
	ForwardingRules  []*compute.ForwardingRule  `json:"forwardingRules,omitempty"`
	TargetPools      []*compute.TargetPool      `json:"targetPools,omitempty"`
	Firewalls        []*compute.Firewall        `json:"firewalls,omitempty"`
	HTTPHealthChecks []*compute.HttpHealthCheck `json:"httpHealthChecks,omitempty"`
	HealthChecks     []*compute.HealthCheck     `json:"healthChecks,omitempty"`
	BackendServices  []*compute.BackendService  `json:"backendServices,omitempty"`
	InstanceGroups   []*compute.InstanceGroup   `json:"instanceGroups,omitempty"`
	// GroupMembers maps "projects/p/zones/z/instanceGroups/n" to instance URLs.
	// Dump leaves out empty groups.
	GroupMembers map[string][]string   `json:"groupMembers,omitempty"`
	Instances    []*compute.Instance   `json:"instances,omitempty"`
	Routes       []*compute.Route      `json:"routes,omitempty"`
	Networks     []*compute.Network    `json:"networks,omitempty"`
	Subnetworks  []*compute.Subnetwork `json:"subnetworks,omitempty"`

	NetworkEndpointGroups []*compute.NetworkEndpointGroup `json:"networkEndpointGroups,omitempty"`
	// NetworkEndpoints maps "projects/p/zones/z/networkEndpointGroups/n" to its endpoints.
	// Dump sorts them by instance, and leaves out empty groups.
	NetworkEndpoints map[string][]*compute.NetworkEndpoint `json:"networkEndpoints,omitempty"`
}

// ReadState decodes the JSON of a State. It ignores a byte order mark, refuses
// unknown keys, and says on which line malformed JSON goes wrong.
func ReadState(r io.Reader) (State, error) {
	data, err := io.ReadAll(r)
	if err != nil {
		return State{}, fmt.Errorf("reading the state: %w", err)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return State{}, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), syntax)
	}
	var state State
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&state); err != nil {
		return State{}, fmt.Errorf("not the format of a dump: %w", err)
	}
	return state, nil
}

// Dump returns a deep copy of every resource.
func (c *Cloud) Dump() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.live
	state := State{
		Addresses: dump(&w.addresses), ForwardingRules: dump(&w.rules), TargetPools: dump(&w.pools),
		Firewalls: dump(&w.firewalls), HTTPHealthChecks: dump(&w.httpChecks), HealthChecks: dump(&w.checks),
		BackendServices: dump(&w.services), InstanceGroups: dump(&w.groups), Instances: dump(&w.instances),
		Routes: dump(&w.routes), Networks: dump(&w.networks), Subnetworks: dump(&w.subnetworks),
		NetworkEndpointGroups: dump(&w.endpointGroups), NetworkEndpoints: w.dumpEndpoints(),
	}
	if len(w.members) > 0 {
		state.GroupMembers = make(map[string][]string, len(w.members))
	}
	for group, links := range w.members {
		state.GroupMembers[string(group)] = slices.Sorted(slices.Values(links))
	}
	return state
}

func (w *world) dumpEndpoints() map[string][]*compute.NetworkEndpoint {
	if len(w.endpoints) == 0 {
		return nil
	}
	dumped := make(map[string][]*compute.NetworkEndpoint, len(w.endpoints))
	for group, endpoints := range w.endpoints {
		copies := cloneEndpoints(endpoints)
		slices.SortFunc(copies, func(a, b *compute.NetworkEndpoint) int {
			return cmp.Or(cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.IpAddress, b.IpAddress))
		})
		dumped[string(group)] = copies
	}
	return dumped
}

func cloneEndpoints(endpoints []*compute.NetworkEndpoint) []*compute.NetworkEndpoint {
	copies := make([]*compute.NetworkEndpoint, len(endpoints))
	for i, e := range endpoints {
		copies[i] = schema.Clone(e)
	}
	return copies
}

func dump[T any](t *table[T]) []*T {
	rows := slices.Grow([]*T(nil), len(t.order))
	for _, at := range t.order {
		rows = append(rows, schema.Clone(t.rows[at]))
	}
	return rows
}

// Load adds or overwrites resources by selfLink, as they are and without the
// checks of an insert; their IPs count as held even outside the Cloud's ranges.
// It supplies only a missing name, ID or backend service fingerprint, and derives
// an address's status and users and a group's size. Probes and traffic catch up
// at once. If Load fails, it has changed nothing.
func (c *Cloud) Load(state State) error {
	if hasNullElement(reflect.ValueOf(state)) {
		return errors.New("a list in the state holds null")
	}
	defer c.plane.reconcile()
	c.mu.Lock()
	defer c.mu.Unlock()
	k := &c.kinds
	var l loader
	stage(&l, k.networks, state.Networks)
	stage(&l, k.subnetworks, state.Subnetworks)
	stage(&l, k.instances, state.Instances)
	stageEither(&l, k.groups, k.regionGroups, state.InstanceGroups)
	stage(&l, k.httpChecks, state.HTTPHealthChecks)
	stageEither(&l, k.checks, k.regionChecks, state.HealthChecks)
	stage(&l, k.endpointGroups, state.NetworkEndpointGroups)
	stage(&l, k.pools, state.TargetPools)
	stageEither(&l, k.services, k.globalServices, state.BackendServices)
	stage(&l, k.addresses, state.Addresses)
	stage(&l, k.rules, state.ForwardingRules)
	stage(&l, k.firewalls, state.Firewalls)
	stage(&l, k.routes, state.Routes)
	c.stageMembers(&l, state)
	c.stageEndpoints(&l, state)
	if l.err != nil {
		return l.err
	}
	for _, step := range l.steps {
		step()
	}
	c.probes.catchUpFully()
	c.traffic.catchUpFully()
	return nil
}

// A loader collects the steps of a Load, to run them only if all are valid.
type loader struct {
	steps []func()
	err   error
}

func stage[T any](l *loader, k *kind[T], rows []*T) {
	for i, row := range rows {
		row = schema.Clone(row)
		h := k.header(row)
		at := refOf(*h.selfLink)
		if !at.isIn(k.scopeKind, k.collection) {
			l.err = errors.Join(l.err,
				fmt.Errorf("%s[%d]: selfLink %q is not a link to one of %[1]s", k.collection, i, *h.selfLink))
			return
		}
		if *h.name == "" {
			*h.name = at.name()
		}
		if *h.id == 0 {
			*h.id = k.cloud.newID()
		}
		// Without a fingerprint the service could never be updated.
		if service, ok := any(row).(*compute.BackendService); ok && service.Fingerprint == "" {
			service.Fingerprint = k.cloud.newFingerprint()
		}
		l.steps = append(l.steps, func() { k.set(at, row) })
	}
}

func (c *Cloud) stageMembers(l *loader, state State) {
	members := map[ref][]string{}
	for _, group := range state.InstanceGroups {
		at := refOf(group.SelfLink)
		members[at] = c.live.members[at]
	}
	for link, links := range state.GroupMembers {
		at := refOf(link)
		if _, loaded := members[at]; !loaded && c.live.groups.get(at) == nil {
			l.err = errors.Join(l.err, fmt.Errorf("groupMembers: there is no instance group %q", link))
		}
		members[at] = slices.Clone(links)
	}
	l.steps = append(l.steps, func() {
		for at, links := range members {
			group := *c.live.groups.get(at)
			c.setMembers(at, &group, links)
		}
	})
}

func (c *Cloud) stageEndpoints(l *loader, state State) {
	byGroup := map[ref][]*compute.NetworkEndpoint{}
	for _, group := range state.NetworkEndpointGroups {
		at := refOf(group.SelfLink)
		byGroup[at] = c.live.endpoints[at]
	}
	for link, endpoints := range state.NetworkEndpoints {
		at := refOf(link)
		_, loaded := byGroup[at]
		switch {
		case !loaded && c.live.endpointGroups.get(at) == nil:
			l.err = errors.Join(l.err, fmt.Errorf("networkEndpoints: there is no network endpoint group %q", link))
		case slices.Contains(endpoints, nil):
			l.err = errors.Join(l.err, fmt.Errorf("networkEndpoints: the list of %q holds null", link))
		default:
			byGroup[at] = cloneEndpoints(endpoints)
		}
	}
	l.steps = append(l.steps, func() {
		for at, endpoints := range byGroup {
			group := *c.live.endpointGroups.get(at)
			c.setEndpoints(at, &group, endpoints)
		}
	})
}

// serveControl offers Dump, Load and Calls to those who run the fake as a program.
func (c *Cloud) serveControl(w http.ResponseWriter, r *http.Request) {
	switch r.Method + " " + r.URL.Path {
	case "GET /fake/dump":
		writeJSON(w, http.StatusOK, c.Dump(), nil)
	case "GET /fake/calls":
		data, err := json.Marshal(append([]Call{}, c.Calls()...))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data)
	case "POST /fake/load":
		state, err := ReadState(r.Body)
		if err == nil {
			err = c.Load(state)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	default:
		http.Error(w, "want GET /fake/dump, POST /fake/load or GET /fake/calls", http.StatusNotFound)
	}
}
