package fake

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

const maxRequestBytes = 8 << 20

// An endpoint is one method of the API.
type endpoint struct {
	method string // discovery name
	kind   CallKind
	handle handler
}

// A handler returns a pointer to the struct to reply with.
type handler func(*request) (any, error)

// A request is a Compute call on its way to a handler.
type request struct {
	call     Call
	at       ref // the resource, or the collection for a list
	query    url.Values
	body     []byte
	gone     <-chan struct{} // closed when the caller stops waiting
	badURL   error
	fault    Fault
	injected *apiError // the fault's failure, if it has one
	// faultEnded is closed when the outage that supplied the fault ends.
	faultEnded <-chan struct{}
	targetID   uint64 // of the resource that a write concerns
}

func (r *request) verb() string {
	return r.call.Method[strings.LastIndexByte(r.call.Method, '.')+1:]
}

func decode[T any](body []byte) (*T, error) {
	var v T
	if err := json.Unmarshal(body, &v); err != nil {
		return nil, errBadJSON(err)
	}
	if hasNullElement(reflect.ValueOf(v)) {
		return nil, refusal(http.StatusBadRequest, reasonInvalid, "A list in the request holds null.")
	}
	return &v, nil
}

// hasNullElement finds the nil pointers that [null] decodes to, so that no other code meets one.
func hasNullElement(v reflect.Value) bool {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			if hasNullElement(field) {
				return true
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Pointer:
		for i := range v.Len() {
			if v.Index(i).IsNil() || hasNullElement(v.Index(i)) {
				return true
			}
		}
	}
	return false
}

// ServeHTTP serves the Compute API under /compute/v1/, Resource Manager's
// testIamPermissions under /v1/projects/, and the metadata server at / and under
// /computeMetadata/v1/. It also offers Dump, Load and Calls as
// JSON: GET /fake/dump, POST /fake/load and GET /fake/calls.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case strings.HasPrefix(path, apiPath):
		c.serveCompute(w, r)
	case strings.HasPrefix(path, resourceManagerPath):
		c.serveResourceManager(w, r)
	case strings.HasPrefix(path, "/fake/"):
		c.serveControl(w, r)
	default:
		c.serveMetadata(w, r)
	}
}

func (c *Cloud) serveCompute(w http.ResponseWriter, httpRequest *http.Request) {
	target, r, err := c.parseRequest(httpRequest)
	if err != nil {
		failure := asAPIError(err)
		writeJSON(w, failure.status, failure.reply(), nil)
		return
	}
	index, fault := c.logCall(r.call)
	if fault == nil {
		fault = c.meetOutages(r)
	}
	if fault != nil {
		r.fault, r.injected = *fault, fault.failure()
	}
	// A call that has arrived is handled even if its caller gives up.
	c.sleep(c.opts.CallLatency, r.gone)
	c.sleep(r.fault.CallLatency, r.faultEnded)

	status := http.StatusOK
	reply, mask, err := c.dispatch(target, r)
	if err != nil {
		failure := asAPIError(err)
		status, reply = failure.status, failure.reply()
	}
	c.logStatus(index, status)
	if r.fault.LoseReply {
		cutConnection(w)
		return
	}
	writeJSON(w, status, reply, mask)
}

func (c *Cloud) dispatch(target endpoint, r *request) (any, schema.Mask, error) {
	if r.injected != nil && (r.injected.delivery != inOperation || target.kind != Write) {
		return nil, nil, r.injected
	}
	if r.badURL != nil {
		return nil, nil, r.badURL
	}
	if err := c.chargeCall(target.kind); err != nil {
		return nil, nil, err
	}
	reply, err := target.handle(r)
	if err != nil {
		return nil, nil, err
	}
	mask, err := r.mask(reflect.TypeOf(reply))
	return reply, mask, err
}

func (r *request) mask(reply reflect.Type) (schema.Mask, error) {
	mask, err := schema.ParseMask(r.query.Get("fields"), reply)
	if err != nil {
		return nil, refusal(http.StatusBadRequest, "invalidParameter", "Invalid value for parameter 'fields': %v", err)
	}
	return mask, nil
}

func (c *Cloud) parseRequest(in *http.Request) (endpoint, *request, error) {
	path := parseAPIPath(strings.TrimPrefix(in.URL.Path, apiPath))
	target, ok := c.endpoints[in.Method+" "+path.pattern()]
	if !ok || path.project == "" {
		return endpoint{}, nil, refusal(http.StatusNotFound, reasonNotFound, "The fake does not serve %s %s", in.Method,
			in.URL.Path)
	}
	path.project = c.projectID(path.project)
	r := &request{at: path.ref(), query: in.URL.Query(), gone: in.Context().Done(), badURL: c.checkPath(path)}
	if in.Body != nil {
		var err error
		if r.body, err = io.ReadAll(io.LimitReader(in.Body, maxRequestBytes)); err != nil {
			return endpoint{}, nil, errBadJSON(err)
		}
	}
	if target.kind == Write && path.name == "" {
		var named struct {
			Name string `json:"name"`
		}
		_ = json.Unmarshal(r.body, &named) // The handler reports a malformed body.
		r.at = r.at.child(named.Name)
	}
	r.call = Call{
		Method:    target.method,
		Resource:  string(r.at),
		Kind:      target.kind,
		RequestID: r.query.Get("requestId"),
		Time:      time.Now(),
	}
	return target, r, nil
}

// urlPath is projects/PROJECT[/SCOPEKIND[/LOCATION]][/COLLECTION[/NAME[/VERB]]].
type urlPath struct {
	project, scopeKind, location, collection, name, verb string
}

func parseAPIPath(text string) urlPath {
	rest, ok := strings.CutPrefix(text, "projects/")
	if !ok {
		return urlPath{}
	}
	var p urlPath
	parts := strings.Split(rest, "/")
	slots := []*string{&p.project}
	if len(parts) > 2 && (parts[1] == global || parts[1] == aggregated) {
		slots = append(slots, &p.scopeKind)
	} else if len(parts) > 3 {
		slots = append(slots, &p.scopeKind, &p.location)
	}
	slots = append(slots, &p.collection, &p.name, &p.verb)
	if len(parts) > len(slots) || slices.Contains(parts, "") {
		return urlPath{}
	}
	for i, part := range parts {
		*slots[i] = part
	}
	return p
}

// pattern identifies the endpoint that serves the path.
func (p urlPath) pattern() string {
	pattern := p.scopeKind + "/" + p.collection
	if p.name != "" {
		pattern += "/*/" + p.verb
	}
	return pattern
}

func (p urlPath) ref() ref {
	at := projectRef(p.project)
	for _, segment := range []string{p.scopeKind, p.location, p.collection, p.name} {
		if segment != "" {
			at = at.child(segment)
		}
	}
	return at
}

func (c *Cloud) checkPath(p urlPath) error {
	switch {
	case p.project != c.opts.Project && p.project != c.opts.NetworkProject:
		return errNotFound(projectRef(p.project))
	case p.scopeKind == zonal && !slices.Contains(c.opts.Zones, p.location):
		return errUnknownZone(p.location)
	case p.scopeKind == regional && p.location != c.region:
		return errInvalid("region", p.location, "Unknown region.")
	case p.name != "" && !validName.MatchString(p.name) && !validID.MatchString(p.name):
		return refusal(http.StatusBadRequest, "invalidParameter", "Invalid value '%s'. Values must match '%s'", p.name,
			validName)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, status int, reply any, mask schema.Mask) {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	w.WriteHeader(status)
	_ = schema.Encode(w, reply, mask) // It fails only when nobody is left to tell.
}

func cutConnection(w http.ResponseWriter) {
	if memory, ok := w.(*memoryResponse); ok {
		memory.lost = true
		return
	}
	panic(http.ErrAbortHandler) // This is how a handler asks net/http to hang up.
}
