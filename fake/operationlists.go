package fake

import (
	"net/http"
	"strings"

	"google.golang.org/api/compute/v1"
)

// matchingOperations returns one page of the operations below parent, and charges for what the filter discards.
func (c *Cloud) matchingOperations(r *request, parent ref) (items []*compute.Operation, token string, err error) {
	q, err := parseListQuery[compute.Operation](r, c.opts.PageSize)
	if err != nil {
		return nil, "", err
	}
	if err := c.checkOperationAccess(r, "list"); err != nil {
		return nil, "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Filtering first spares sorting a long history.
	var matching table[compute.Operation]
	discarded := 0
	for at, op := range c.operations.byRef {
		switch {
		case !strings.HasPrefix(string(at), string(parent)+"/"):
		case q.matches(op.current):
			matching.set(at, op.current)
		default:
			discarded++
		}
	}
	if r.query.Get("filter") != "" && parent.project() == c.opts.Project {
		discarded += c.opts.PastOperations
	}
	if err := c.chargeFilter(discarded); err != nil {
		return nil, "", err
	}
	items, token = q.page(matching.under(parent, q.after))
	return items, token, nil
}

func (c *Cloud) listOperations(r *request) (any, error) {
	items, token, err := c.matchingOperations(r, r.at)
	if err != nil {
		return nil, err
	}
	return newListReply(r, "operationList", items, token), nil
}

func (c *Cloud) listAllOperations(r *request) (any, error) {
	project := projectRef(r.at.project())
	items, token, err := c.matchingOperations(r, project)
	if err != nil {
		return nil, err
	}
	reply := newListReply(r, "operationAggregatedList", map[string]compute.OperationsScopedList{}, token)
	for _, op := range items {
		scope := strings.TrimPrefix(string(refOf(op.SelfLink).scope()), string(project)+"/")
		reply.Items[scope] = compute.OperationsScopedList{Operations: append(reply.Items[scope].Operations, op)}
	}
	for _, zone := range c.unreachableZones() {
		scope := zonal + "/" + zone
		warning := &compute.OperationsScopedListWarning{Code: unreachable, Message: unreachableMessage(scope)}
		reply.Items[scope] = compute.OperationsScopedList{Warning: warning}
		reply.markUnreachable(project.child(scope))
	}
	return reply, nil
}

// checkOperationAccess plays a caller whose role in the Shared VPC host does not cover operations.
func (c *Cloud) checkOperationAccess(r *request, verb string) error {
	if !c.opts.DenyHostOperations || r.at.project() == c.opts.Project {
		return nil
	}
	api, _, _ := strings.Cut(r.call.Method, ".")
	return refusal(http.StatusForbidden, "forbidden", "Required 'compute.%s.%s' permission for '%s'", api, verb, r.at)
}
