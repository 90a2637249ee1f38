package fake

import (
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"
)

const (
	waitTimeout = 2 * time.Minute
	verbInsert  = "insert"
	verbDelete  = "delete"
	running     = "RUNNING" // of operations and of VMs
)

var validRequestID = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

// A change checks a write against the live world and returns the function that
// commits it. It runs under the lock, twice: when the write is accepted, and
// again when its operation ends, since the world may have moved in between.
type change func() (commit func(), err error)

type operation struct {
	verb     string
	accepted *compute.Operation // as the write's reply shows it
	current  *compute.Operation
	done     chan struct{}
	waitedOn bool
	draining time.Duration // how long it goes on after it has taken effect
	vms      []string      // the names in an attach or a detach
}

type operations struct {
	byRef     map[ref]*operation
	byRequest map[string]*operation
	running   map[ref][]*operation // by the resource that they write
	inFlight  int
	idle      *sync.Cond
}

func newOperations(mu sync.Locker) operations {
	return operations{
		byRef:     map[ref]*operation{},
		byRequest: map[string]*operation{},
		running:   map[ref][]*operation{},
		idle:      sync.NewCond(mu),
	}
}

// inTransit reports whether a resource is being created or deleted.
func (o *operations) inTransit(at ref) bool {
	return slices.ContainsFunc(o.running[at], func(op *operation) bool {
		return op.verb == verbInsert || op.verb == verbDelete
	})
}

// retire takes a finished operation off those that run on a resource.
func (o *operations) retire(at ref, finished *operation) {
	o.running[at] = slices.DeleteFunc(o.running[at], func(op *operation) bool { return op == finished })
	if len(o.running[at]) == 0 {
		delete(o.running, at)
	}
	o.inFlight--
	o.idle.Broadcast()
}

// Settle blocks until no operation is running.
func (c *Cloud) Settle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.operations.inFlight > 0 {
		c.operations.idle.Wait()
	}
}

// startOperation accepts or refuses a write.
func (c *Cloud) startOperation(r *request, check change) (*compute.Operation, error) {
	id := r.call.RequestID
	if id != "" && (!validRequestID.MatchString(id) || strings.Trim(id, "0-") == "") {
		return nil, errInvalid("requestId", id, "Must be a UUID other than the zero UUID.")
	}
	if _, err := r.mask(reflect.TypeFor[compute.Operation]()); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if original := c.operations.byRequest[id]; original != nil {
		return original.current, nil
	}
	if err := c.checkCapacity(r); err != nil {
		return nil, err
	}
	doom := r.injected
	if _, err := check(); err != nil && doom == nil {
		doom = asAPIError(err)
		if doom.delivery == inReply || (doom.delivery == inEither && !c.opts.ErrorsInOperations) {
			return nil, doom
		}
	}
	if doom != nil {
		check = func() (func(), error) { return nil, doom }
	}
	op := c.newOperation(r)
	if doom == nil && c.waitsForDraining(r) {
		op.draining = c.live.drainingTimeout(r.at)
	}
	c.workers.Go(func() { c.runOperation(op, r, check) })
	return op.accepted, nil
}

// checkCapacity says why no operation on the resource can start now.
func (c *Cloud) checkCapacity(r *request) error {
	if c.isClosed() {
		return errClosed()
	}
	for _, other := range c.operations.running[r.at] {
		if c.mayOverlap(other, r) {
			continue
		}
		if r.verb() == verbInsert && other.verb != verbDelete {
			return errAlreadyExists(r.at)
		}
		return errNotReady(r.at)
	}
	if limit := c.opts.ConcurrentOperations; limit > 0 && c.operations.inFlight >= limit {
		err := refusal(http.StatusForbidden, reasonRateLimit,
			"Rate Limit Exceeded: more than %d concurrent operations.", limit)
		err.info = "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
		return err
	}
	return nil
}

// mayOverlap lets attaches and detaches of different VMs run at once on one group, as ingress-gce sends them.
func (c *Cloud) mayOverlap(running *operation, r *request) bool {
	if len(running.vms) == 0 || c.opts.SerialEndpointOperations {
		return false
	}
	named := instancesNamed(r)
	isBusy := func(vm string) bool { return slices.Contains(running.vms, vm) }
	return len(named) > 0 && !slices.ContainsFunc(named, isBusy)
}

func (c *Cloud) newOperation(r *request) *operation {
	id, now, scope := c.newID(), timestamp(), r.at.scope()
	at := scope.child("operations", fmt.Sprintf("operation-%d-%x", len(c.operations.byRef)+1, id))
	view := &compute.Operation{
		Kind: "compute#operation", Id: id, Name: at.name(), SelfLink: at.link(),
		OperationType: r.verb(), TargetLink: r.at.link(), TargetId: r.targetID,
		ClientOperationId: r.call.RequestID, User: c.serviceAccount(),
		Status: running, InsertTime: now, StartTime: now,
		ForceSendFields: []string{"Progress"},
	}
	if view.OperationType == "setTarget" {
		view.OperationType = "SetTarget"
	}
	switch scope.collection() {
	case regional:
		view.Region = scope.link()
	case zonal:
		view.Zone = scope.link()
	}
	op := &operation{verb: r.verb(), accepted: view, current: view, done: make(chan struct{}), vms: instancesNamed(r)}
	c.operations.byRef[at] = op
	c.operations.running[r.at] = append(c.operations.running[r.at], op)
	c.operations.inFlight++
	if r.call.RequestID != "" {
		c.operations.byRequest[r.call.RequestID] = op
	}
	return op
}

func (c *Cloud) runOperation(op *operation, r *request, check change) {
	var err error
	if op.draining > 0 {
		drained := time.Now().Add(op.draining)
		if err = c.takeEffect(r, check); err == nil {
			c.awaitLatency(r)
			c.sleep(time.Until(drained), nil)
		}
	} else {
		c.awaitLatency(r)
		err = c.takeEffect(r, check)
	}
	c.finish(op, r, err)
}

func (c *Cloud) awaitLatency(r *request) {
	if slow := r.fault.OperationLatency; slow > 0 {
		c.sleep(slow, r.faultEnded)
		return
	}
	c.sleep(c.opts.OperationLatency, nil)
}

// takeEffect commits a write and calls the OnChange hook, with no other write in between.
func (c *Cloud) takeEffect(r *request, check change) error {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	hook, err := c.commit(check)
	if err != nil {
		return err
	}
	c.plane.reconcile()
	if hook != nil {
		call := r.call
		call.Status = http.StatusOK
		hook(call)
	}
	return nil
}

func (c *Cloud) finish(op *operation, r *request, err error) {
	finished := *op.accepted
	finished.Status, finished.Progress, finished.EndTime = "DONE", 100, timestamp()
	if err != nil {
		asAPIError(err).recordIn(&finished)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	op.current = &finished
	close(op.done)
	c.operations.retire(r.at, op)
}

// commit applies a change if it is still valid, and returns the OnChange hook.
func (c *Cloud) commit(check change) (func(Call), error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return nil, errClosed()
	}
	apply, err := check()
	if err != nil {
		return nil, err
	}
	apply()
	return c.onChange, nil
}

func (c *Cloud) serveOperations() {
	apis := map[string]string{global: "globalOperations", regional: "regionOperations", zonal: "zoneOperations"}
	for scopeKind, api := range apis {
		c.endpoints["GET "+scopeKind+"/operations/*/"] = endpoint{api + ".get", Wait, c.getOperation}
		c.endpoints["POST "+scopeKind+"/operations/*/wait"] = endpoint{api + ".wait", Wait, c.waitForOperation}
		c.endpoints["GET "+scopeKind+"/operations"] = endpoint{api + ".list", Read, c.listOperations}
	}
	c.endpoints["GET "+aggregated+"/operations"] = endpoint{
		"globalOperations.aggregatedList",
		Read,
		c.listAllOperations,
	}
}

func (c *Cloud) getOperation(r *request) (any, error) {
	if err := c.checkOperationAccess(r, "get"); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	op := c.operations.byRef[r.at]
	if op == nil {
		return nil, errNotFound(r.at)
	}
	return op.current, nil
}

func (c *Cloud) waitForOperation(r *request) (any, error) {
	if err := c.checkOperationAccess(r, "get"); err != nil {
		return nil, err
	}
	c.mu.Lock()
	op := c.operations.byRef[r.at]
	early := op != nil && c.opts.EarlyWait && !op.waitedOn
	if early {
		op.waitedOn = true
	}
	c.mu.Unlock()
	if op == nil {
		return nil, errNotFound(r.at)
	}
	if early {
		return op.accepted, nil
	}
	timeout := time.NewTimer(waitTimeout)
	defer timeout.Stop()
	select {
	case <-op.done:
	case <-timeout.C:
	case <-r.gone:
	case <-c.closed:
	}
	return c.getOperation(r)
}
