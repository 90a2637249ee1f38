package fake

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"unicode/utf8"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

const maxDescription = 2048

// kinds holds the kinds that code outside their own handlers stores.
type kinds struct {
	addresses   *kind[compute.Address]
	rules       *kind[compute.ForwardingRule]
	pools       *kind[compute.TargetPool]
	firewalls   *kind[compute.Firewall]
	httpChecks  *kind[compute.HttpHealthCheck]
	checks      *kind[compute.HealthCheck]
	services    *kind[compute.BackendService]
	groups      *kind[compute.InstanceGroup]
	instances   *kind[compute.Instance]
	routes      *kind[compute.Route]
	networks    *kind[compute.Network]
	subnetworks *kind[compute.Subnetwork]

	endpointGroups *kind[compute.NetworkEndpointGroup]
	regionChecks   *kind[compute.HealthCheck]
	globalServices *kind[compute.BackendService]
	regionGroups   *kind[compute.InstanceGroup]
}

func (c *Cloud) serveResources() {
	c.kinds = kinds{
		addresses:   c.serveAddresses(),
		rules:       c.serveRules(),
		pools:       c.servePools(),
		firewalls:   c.serveFirewalls(),
		httpChecks:  c.serveHTTPChecks(),
		checks:      c.serveChecks(global, healthChecks),
		services:    c.serveServices(),
		groups:      c.serveGroups(),
		instances:   c.serveInstances(),
		routes:      c.serveRoutes(),
		networks:    c.serveNetworks(),
		subnetworks: c.serveSubnetworks(),

		endpointGroups: c.serveEndpointGroups(),
		regionChecks:   c.serveChecks(regional, "regionHealthChecks"),
		globalServices: c.serveGlobalServices(),
		regionGroups:   c.serveRegionGroups(),
	}
	c.serveAllChecks()
	c.serveLocations()
}

// A kind implements the methods that all collections have in common. Its hooks
// supply what is particular to one, and may be nil from echo onwards.
type kind[T any] struct {
	cloud      *Cloud
	scopeKind  string
	collection string
	api        string // the collection's discovery name, if URLs spell it differently
	noun       string // as in "compute#targetPool"
	quota      Quota
	table      func(*world) *table[T]
	header     func(*T) header

	// echo adjusts a shallow copy for a reply.
	echo func(*T)
	// admit validates a new version of a resource and fills in its defaults.
	admit func(proposal[T]) error
	// usedBy returns a resource that prevents the deletion of at, or "".
	usedBy func(at ref) ref
	// stored updates whatever follows from a write; old or next may be nil.
	stored func(at ref, old, next *T)
}

// A header points to the fields that every resource has. location is nil for global ones.
type header struct {
	id                                                   *uint64
	kind, name, description, selfLink, created, location *string
}

// A proposal is the resource that a write asks for.
type proposal[T any] struct {
	at        ref
	old, next *T // old is nil for an insert
	document  schema.Document
}

func (k *kind[T]) serve(httpMethod, suffix, verb string, callKind CallKind, handle handler) {
	pattern := httpMethod + " " + k.scopeKind + "/" + k.collection + suffix
	k.cloud.endpoints[pattern] = endpoint{cmp.Or(k.api, k.collection) + "." + verb, callKind, handle}
}

func (k *kind[T]) serveWrite(httpMethod, suffix, verb string, plan func(*request) (func(), error)) {
	k.serve(httpMethod, suffix, verb, Write, func(r *request) (any, error) {
		return k.cloud.startOperation(r, func() (func(), error) { return plan(r) })
	})
}

func (k *kind[T]) serveReads() {
	k.serve(http.MethodGet, "/*/", "get", Read, k.get)
	k.serve(http.MethodGet, "", "list", Read, k.list)
}

// serveLifecycle serves get, list, insert and delete.
func (k *kind[T]) serveLifecycle() {
	k.serveReads()
	k.serveWrite(http.MethodPost, "", verbInsert, k.insert)
	k.serveWrite(http.MethodDelete, "/*/", verbDelete, k.delete)
}

func (k *kind[T]) servePatch() {
	k.serveWrite(http.MethodPatch, "/*/", "patch", k.patch)
}

func (k *kind[T]) serveEdits() {
	k.servePatch()
	k.serveWrite(http.MethodPut, "/*/", "update", k.update)
}

// serveAction serves a custom write. plan gets a shallow copy of the resource,
// and may replace its fields but not modify what they point to.
func serveAction[T, Body any](k *kind[T], verb string, plan func(at ref, row *T, body *Body) (func(), error)) {
	k.serveWrite(http.MethodPost, "/*/"+verb, verb, func(r *request) (func(), error) {
		old, err := k.subject(r)
		if err != nil {
			return nil, err
		}
		body, err := decode[Body](r.body)
		if err != nil {
			return nil, err
		}
		row := *old
		return plan(r.at, &row, body)
	})
}

// require returns a resource that a write refers to.
func (k *kind[T]) require(at ref) (*T, error) {
	if k.cloud.operations.inTransit(at) {
		return nil, errNotReady(at)
	}
	return k.lookUp(at)
}

// follow resolves the reference in a field to an existing resource, and respells it.
func (k *kind[T]) follow(from ref, field string, reference *string) (*T, error) {
	at, err := k.cloud.resolve(from, field, *reference, k.scopeKind, k.collection)
	if err != nil {
		return nil, err
	}
	*reference = at.link()
	return k.require(at)
}

func (k *kind[T]) lookUp(at ref) (*T, error) {
	row := k.table(k.cloud.live).get(at)
	if row == nil {
		return nil, errNotFound(at)
	}
	return row, nil
}

// subject returns the resource that a write is addressed to.
func (k *kind[T]) subject(r *request) (*T, error) {
	row, err := k.lookUp(r.at)
	if err == nil {
		r.targetID = *k.header(row).id
	}
	return row, err
}

// set stores a resource, or removes it if next is nil.
func (k *kind[T]) set(at ref, next *T) {
	old := k.table(k.cloud.live).get(at)
	k.cloud.edit(func(w *world) { k.table(w).set(at, next) })
	if k.stored != nil {
		k.stored(at, old, next)
	}
}

// stamp fills in the fields that the server owns.
func (k *kind[T]) stamp(at ref, row *T, id uint64, created string) {
	h := k.header(row)
	*h.id, *h.kind, *h.name, *h.selfLink, *h.created = id, "compute#"+k.noun, at.name(), at.link(), created
	if h.location != nil {
		*h.location = at.scope().link()
	}
}

// create stores a resource that does not come through the API.
func (k *kind[T]) create(at ref, row *T) {
	k.stamp(at, row, k.cloud.newID(), timestamp())
	k.set(at, row)
}

func (k *kind[T]) present(row *T) *T {
	if k.echo == nil {
		return row
	}
	shown := *row
	k.echo(&shown)
	return &shown
}

func (k *kind[T]) get(r *request) (any, error) {
	k.cloud.mu.Lock()
	defer k.cloud.mu.Unlock()
	if id, err := strconv.ParseUint(r.at.name(), 10, 64); err == nil {
		for _, row := range k.table(k.cloud.live).under(r.at.parent(), "") {
			if *k.header(row).id == id {
				return k.present(row), nil
			}
		}
	}
	row, err := k.lookUp(r.at)
	if err != nil {
		return nil, err
	}
	return k.present(row), nil
}

func (k *kind[T]) insert(r *request) (func(), error) {
	if k.table(k.cloud.live).get(r.at) != nil {
		return nil, errAlreadyExists(r.at)
	}
	if r.targetID == 0 {
		r.targetID = k.cloud.newID()
	}
	commit, err := k.propose(r, nil, r.body)
	if err != nil {
		return nil, err
	}
	return commit, k.cloud.checkQuota(k.quota, r.at)
}

func (k *kind[T]) update(r *request) (func(), error) {
	old, err := k.subject(r)
	if err != nil {
		return nil, err
	}
	return k.propose(r, old, r.body)
}

func (k *kind[T]) patch(r *request) (func(), error) {
	old, err := k.subject(r)
	if err != nil {
		return nil, err
	}
	var current bytes.Buffer
	if err := schema.Encode(&current, k.present(old), nil); err != nil {
		return nil, fmt.Errorf("patching %s: %w", r.at, err)
	}
	// The fingerprint to check is the caller's, so the stored one must not show through.
	merged := current.Bytes()
	for _, patch := range [][]byte{[]byte(`{"fingerprint":null}`), r.body} {
		if merged, err = schema.Merge(merged, patch); err != nil {
			return nil, errBadJSON(err)
		}
	}
	return k.propose(r, old, merged)
}

// propose checks the JSON of a whole resource that is to replace old.
func (k *kind[T]) propose(r *request, old *T, body []byte) (func(), error) {
	next, err := decode[T](body)
	if err != nil {
		return nil, err
	}
	document, err := decode[schema.Document](body)
	if err != nil {
		return nil, err
	}
	h, created := k.header(next), timestamp()
	if err := checkName("resource.name", *h.name); err != nil {
		return nil, err
	}
	if *h.name != r.at.name() {
		return nil, errImmutable("name")
	}
	if length := utf8.RuneCountInString(*h.description); length > maxDescription {
		return nil, errInvalid("resource.description", length,
			fmt.Sprintf("Must be at most %d characters long.", maxDescription))
	}
	if old != nil {
		created = *k.header(old).created
	}
	k.stamp(r.at, next, r.targetID, created)
	if err := k.admit(proposal[T]{at: r.at, old: old, next: next, document: *document}); err != nil {
		return nil, err
	}
	return func() { k.set(r.at, next) }, nil
}

func (k *kind[T]) delete(r *request) (func(), error) {
	if _, err := k.subject(r); err != nil {
		return nil, err
	}
	if k.usedBy != nil {
		if user := k.usedBy(r.at); user != "" {
			return nil, errInUse(snakeCase(k.noun), r.at, user)
		}
	}
	return func() { k.set(r.at, nil) }, nil
}
