package fake

import (
	"cmp"
	"encoding/base64"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/filter"
)

const (
	maxPageSize = 500
	newestFirst = "creationTimestamp desc"
	tokenPrefix = "after:"
	unreachable = "UNREACHABLE"
)

// listReply is the envelope of every list. Items is a slice, or a map from scopes.
type listReply[Items any] struct {
	Kind          string                      `json:"kind"`
	ID            string                      `json:"id"`
	Items         Items                       `json:"items"`
	NextPageToken string                      `json:"nextPageToken"`
	SelfLink      string                      `json:"selfLink"`
	Warning       *compute.AddressListWarning `json:"warning"` // All lists' warnings have this shape.
	Unreachables  []string                    `json:"unreachables"`
}

func newListReply[Items any](r *request, kind string, items Items, token string) *listReply[Items] {
	return &listReply[Items]{
		Kind:          "compute#" + kind,
		ID:            string(r.at),
		SelfLink:      r.at.link(),
		Items:         items,
		NextPageToken: token,
	}
}

// listQuery holds the parameters of a list call.
type listQuery[T any] struct {
	matches     func(*T) bool
	size        int
	after       ref
	newestFirst bool
}

func parseListQuery[T any](r *request, pageSize int) (listQuery[T], error) {
	expression, order, token := r.query.Get("filter"), r.query.Get("orderBy"), r.query.Get("pageToken")
	q := listQuery[T]{newestFirst: order == newestFirst}
	size, err := strconv.Atoi(cmp.Or(r.query.Get("maxResults"), "0"))
	if err != nil || size < 0 || size > maxPageSize {
		return q, errInvalid("maxResults", r.query.Get("maxResults"), "Must be between 0 and 500.")
	}
	q.size = min(cmp.Or(size, pageSize), pageSize)
	if q.matches, err = filter.Parse[T](expression); err != nil {
		return q, errBadFilter(expression)
	}
	if q.newestFirst && expression != "" {
		return q, errInvalid("orderBy", order, "Specifying both a list filter and sort order is not supported.")
	}
	cursor, err := base64.RawURLEncoding.DecodeString(token)
	after, ours := strings.CutPrefix(string(cursor), tokenPrefix)
	if token != "" && (err != nil || !ours) {
		return q, errInvalid("pageToken", token, "Supplied restart token is invalid.")
	}
	q.after = ref(after)
	return q, checkEnum("orderBy", order, "", "name", newestFirst)
}

func errBadFilter(expression string) error {
	return errInvalid("filter", expression, "Invalid list filter expression.")
}

// page takes one page from rows, which start after the cursor. The token holds
// the last key, not an offset, so that concurrent writes make no row go missing.
func (q listQuery[T]) page(rows iter.Seq2[ref, *T]) (items []*T, token string) {
	var last ref
	for key, row := range rows {
		if !q.matches(row) {
			continue
		}
		if len(items) == q.size {
			return items, base64.RawURLEncoding.EncodeToString([]byte(tokenPrefix + last))
		}
		items, last = append(items, row), key
	}
	return items, ""
}

// page returns one page of the resources below parent, ready for a reply.
func (k *kind[T]) page(r *request, parent ref) (items []*T, token string, err error) {
	q, err := parseListQuery[T](r, k.cloud.opts.PageSize)
	if err != nil {
		return nil, "", err
	}
	k.cloud.mu.Lock()
	defer k.cloud.mu.Unlock()
	rows := k.table(k.cloud.live).under(parent, q.after)
	if q.newestFirst {
		rows = k.byAge(parent, q.after)
	}
	items, token = q.page(rows)
	for i, row := range items {
		items[i] = k.present(row)
	}
	return items, token, nil
}

// byAge yields the resources below parent, newest first, under keys that descend.
func (k *kind[T]) byAge(parent, after ref) iter.Seq2[ref, *T] {
	var aged table[T]
	for at, row := range k.table(k.cloud.live).under(parent, "") {
		if key := ref(*k.header(row).created) + at; after == "" || key < after {
			aged.set(key, row)
		}
	}
	return func(yield func(ref, *T) bool) {
		for _, key := range slices.Backward(aged.order) {
			if !yield(key, aged.get(key)) {
				return
			}
		}
	}
}

func (k *kind[T]) list(r *request) (any, error) {
	items, token, err := k.page(r, r.at)
	if err != nil {
		return nil, err
	}
	return newListReply(r, k.noun+"List", items, token), nil
}

// scopeWarning explains why a scope of an aggregated list has no items.
type scopeWarning struct {
	Code    string        `json:"code"`
	Message string        `json:"message"`
	Data    []warningData `json:"data"`
}

type warningData struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func newScopeWarning(code, message, scope string) *scopeWarning {
	return &scopeWarning{Code: code, Message: message, Data: []warningData{{Key: "scope", Value: scope}}}
}

// serveAggregatedList serves aggregatedList. scoped builds the entry of one
// scope, in which the name of the field with the items depends on the kind.
func serveAggregatedList[T, Scoped any](k *kind[T], scoped func([]*T, *scopeWarning) Scoped) {
	c := k.cloud
	locations := []string{c.region}
	if k.scopeKind == zonal {
		locations = c.opts.Zones
	}
	handle := func(r *request) (any, error) {
		project := projectRef(r.at.project())
		items, token, err := k.page(r, project)
		if err != nil {
			return nil, err
		}
		byScope := map[string][]*T{}
		for _, row := range items {
			scope := strings.TrimPrefix(string(refOf(*k.header(row).selfLink).scope()), string(project)+"/")
			byScope[scope] = append(byScope[scope], row)
		}
		reply := newListReply(r, k.noun+"AggregatedList", map[string]Scoped{}, token)
		for _, location := range locations {
			scope := k.scopeKind + "/" + location
			reply.Items[scope] = scoped(
				nil,
				newScopeWarning("NO_RESULTS_ON_PAGE", "There are no results for scope '"+scope+"' on this page.",
					scope),
			)
		}
		for scope, rows := range byScope {
			reply.Items[scope] = scoped(rows, nil)
		}
		for _, location := range c.unreachableAmong(locations, r) {
			scope := k.scopeKind + "/" + location
			reply.Items[scope] = scoped(nil, newScopeWarning(unreachable, unreachableMessage(scope), scope))
			reply.markUnreachable(project.child(scope))
		}
		return reply, nil
	}
	c.endpoints[http.MethodGet+" "+aggregated+"/"+k.collection] = endpoint{
		k.collection + ".aggregatedList",
		Read,
		handle,
	}
}

// unreachableAmong returns the locations that an aggregated list leaves out.
func (c *Cloud) unreachableAmong(locations []string, r *request) []string {
	down := c.unreachableZones()
	if r.fault.Partial {
		down = append(down, locations[0])
	}
	return slices.DeleteFunc(slices.Clone(locations), func(name string) bool { return !slices.Contains(down, name) })
}

func unreachableMessage(scope string) string {
	return "The scope '" + scope + "' could not be reached."
}

func (l *listReply[Items]) markUnreachable(scope ref) {
	l.Unreachables = append(l.Unreachables, scope.link())
	l.Warning = &compute.AddressListWarning{Code: "PARTIAL_SUCCESS", Message: "Some scopes could not be reached."}
}
