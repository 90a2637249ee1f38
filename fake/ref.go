package fake

import (
	"regexp"
	"strconv"
	"strings"
)

const (
	apiPath    = "/compute/v1/"
	linkPrefix = "https://www.googleapis.com" + apiPath
)

// Kinds of scope, as URLs spell them.
const (
	global     = "global"
	regional   = "regions"
	zonal      = "zones"
	aggregated = "aggregated"
)

// Collections, as URLs spell them.
const (
	addresses        = "addresses"
	backendServices  = "backendServices"
	endpointGroups   = "networkEndpointGroups"
	firewalls        = "firewalls"
	forwardingRules  = "forwardingRules"
	healthChecks     = "healthChecks"
	httpHealthChecks = "httpHealthChecks"
	instanceGroups   = "instanceGroups"
	instances        = "instances"
	networks         = "networks"
	routes           = "routes"
	subnetworks      = "subnetworks"
	targetPools      = "targetPools"
)

var (
	validName = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	validID   = regexp.MustCompile(`^[1-9][0-9]{0,19}$`)
)

// A ref is the path of a resource: projects/p/regions/r/targetPools/n.
type ref string

// refOf returns the path in a stored link, whatever its host.
func refOf(link string) ref {
	if _, path, ok := strings.Cut(link, apiPath); ok {
		return ref(path)
	}
	return ref(link)
}

func projectRef(project string) ref { return ref("projects/" + project) }

func (r ref) child(segments ...string) ref { return r + "/" + ref(strings.Join(segments, "/")) }

func (r ref) link() string { return linkPrefix + string(r) }

func (r ref) name() string { return string(r[strings.LastIndexByte(string(r), '/')+1:]) }

func (r ref) parent() ref { return r[:max(strings.LastIndexByte(string(r), '/'), 0)] }

func (r ref) collection() string { return r.parent().name() }

// scope returns projects/p/global, or the path of the resource's region or zone.
func (r ref) scope() ref { return r.parent().parent() }

func (r ref) project() string {
	project, _, _ := strings.Cut(strings.TrimPrefix(string(r), "projects/"), "/")
	return project
}

// isIn reports whether r is the well-formed path of a member of the collection.
func (r ref) isIn(scopeKind, collection string) bool {
	parts := strings.Split(string(r), "/")
	length := 6
	if scopeKind == global {
		length = 5
	}
	return len(parts) == length && parts[0] == "projects" && parts[2] == scopeKind &&
		parts[length-2] == collection && parts[length-1] != ""
}

func regionOf(zone string) string {
	return zone[:max(strings.LastIndexByte(zone, '-'), 0)]
}

// projectID turns a project's number into its ID, and leaves an ID as it is.
func (c *Cloud) projectID(idOrNumber string) string {
	switch idOrNumber {
	case strconv.Itoa(ProjectNumber):
		return c.opts.Project
	case strconv.Itoa(hostProjectNumber):
		return c.opts.NetworkProject
	}
	return idOrNumber
}

// expand turns a full or partial reference, made by the resource from, into a path.
func (c *Cloud) expand(from ref, reference string) ref {
	path := strings.TrimPrefix(string(refOf(reference)), "/")
	project := from.project()
	if rest, ok := strings.CutPrefix(path, "projects/"); ok {
		project, path, _ = strings.Cut(rest, "/")
	}
	return ref("projects/" + c.projectID(project) + "/" + path)
}

// resolve expands the reference in a field and checks what it refers to.
func (c *Cloud) resolve(from ref, field, reference, scopeKind, collection string) (ref, error) {
	to := c.expand(from, reference)
	if !to.isIn(scopeKind, collection) || !validName.MatchString(to.name()) {
		return "", errInvalid(field, reference, "The URL is malformed, or does not refer to one of "+collection+".")
	}
	if shared := collection == networks || collection == subnetworks; !shared && to.project() != from.project() {
		return "", errCrossProject(field, reference)
	}
	return to, nil
}
