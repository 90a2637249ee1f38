package cloudapi

import (
	"context"
	"sync"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	pollInterval = 500 * time.Millisecond
	// pollTimeout bounds how long a list that hangs, or waits for the rate limit, holds its members.
	pollTimeout = time.Second
	// minPolled is the fewest running operations for which a list is likely to be cheaper than a wait for each.
	minPolled = 10
	// A list with a filter costs a quota of its own, because GCE keeps finished operations for two weeks.
	newestFirst  = "creationTimestamp desc"
	polledFields = "items(name,status,error,httpErrorStatusCode)"
)

// A poll is one list of the newest operations of a zone, a region or the project, shared by all who join it.
type poll struct {
	// done is closed once the other fields are final.
	done    chan struct{}
	members int
	// foreground says that some member is not background work.
	foreground bool
	// found is empty if the list has failed, or was not worth a call.
	found map[string]*compute.Operation
}

// polls holds the next poll of each scope, and how many of its operations are being followed in any way.
type polls struct {
	mu      sync.Mutex
	next    map[Link]*poll
	running map[Link]int
}

// count adds to a scope's running operations, and returns their number.
func (p *polls) count(scope Link, delta int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[scope] += delta
	return p.running[scope]
}

// join adds a member to a scope's next poll. The first member must run it.
func (p *polls) join(ctx context.Context, scope Link) (joined *poll, first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.next[scope] == nil {
		p.next[scope] = &poll{done: make(chan struct{})}
	}
	joined = p.next[scope]
	joined.members++
	if _, background := apicall.IsBackground(ctx); !background {
		joined.foreground = true
	}
	return joined, joined.members == 1
}

// begin makes later members join another poll.
func (p *polls) begin(scope Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.next, scope)
}

// followInLists follows an operation together with others, which spares reads in a burst of writes. It returns
// the operation as last seen. That is unfinished if a list lacks it, or once its share of the lists has come
// to one read, so that a long operation costs at most twice what its wait does.
func (c *Client) followInLists(ctx context.Context, scope Link, name string, op *compute.Operation) *compute.Operation {
	for reads := 0.0; reads < 1 && op.Status != operationDone; {
		joined, first := c.polls.join(ctx, scope)
		if first {
			c.runPoll(ctx, scope, joined)
		}
		select {
		case <-joined.done:
		case <-ctx.Done():
			return op
		}
		if joined.found[name] == nil {
			return op
		}
		op = joined.found[name]
		reads += 1 / float64(joined.members)
	}
	return op
}

func (c *Client) runPoll(ctx context.Context, scope Link, p *poll) {
	defer close(p.done)
	sleep.For(ctx, pollInterval)
	c.polls.begin(scope)
	if p.members < minPolled {
		return
	}
	if p.foreground {
		ctx = apicall.Foreground(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	// The list is tried once, because each member has its own wait to fall back on.
	list, err := c.listOperations(ctx, scope)
	if err != nil {
		return
	}
	p.found = make(map[string]*compute.Operation, len(list.Items))
	for _, op := range list.Items {
		p.found[op.Name] = op
	}
}

func (c *Client) listOperations(ctx context.Context, scope Link) (*compute.OperationList, error) {
	switch project, location := scope.Project, scope.Location(); scope.Scope {
	case "global":
		call := c.Compute.GlobalOperations.List(project)
		return attempt(ctx, c, c.lists, call.OrderBy(newestFirst).Fields(polledFields))
	case "regions/" + location:
		call := c.Compute.RegionOperations.List(project, location)
		return attempt(ctx, c, c.lists, call.OrderBy(newestFirst).Fields(polledFields))
	default:
		call := c.Compute.ZoneOperations.List(project, location)
		return attempt(ctx, c, c.lists, call.OrderBy(newestFirst).Fields(polledFields))
	}
}
