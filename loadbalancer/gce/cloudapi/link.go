package cloudapi

import (
	"fmt"
	"slices"
	"strings"
)

// linkBase is the prefix that the server puts on every link, whichever host
// was called.
const linkBase = "https://www.googleapis.com/compute/v1/"

// Link identifies a resource. Two spellings of one resource parse to equal Links.
type Link struct {
	// Project is empty in a link that was relative to a project.
	Project string
	// Scope is "global", "regions/NAME" or "zones/NAME".
	Scope      string
	Collection string
	Name       string
}

// ParseLink reads a full URL on any host, or a path that starts with
// projects/, global/, regions/ or zones/.
func ParseLink(text string) (Link, error) {
	parts := strings.Split(strings.Trim(text, "/"), "/")
	var link Link
	if at := slices.Index(parts, "projects"); at >= 0 && at+2 < len(parts) {
		link.Project, parts = parts[at+1], parts[at+2:]
	}
	switch {
	case slices.Contains(parts, ""):
	case len(parts) == 3 && parts[0] == "global":
		link.Scope, link.Collection, link.Name = parts[0], parts[1], parts[2]
		return link, nil
	case len(parts) == 4 && (parts[0] == "regions" || parts[0] == "zones"):
		link.Scope, link.Collection, link.Name = parts[0]+"/"+parts[1], parts[2], parts[3]
		return link, nil
	}
	return Link{}, fmt.Errorf("%q is not a link to a Compute resource", text)
}

// Location returns the link's region or zone, or "" for a global resource.
func (l Link) Location() string {
	_, location, _ := strings.Cut(l.Scope, "/")
	return location
}

// URL returns the link as the server spells it, or "" for the zero Link.
func (l Link) URL() string {
	if l == (Link{}) {
		return ""
	}
	return linkBase + "projects/" + l.Project + "/" + l.Scope + "/" + l.Collection + "/" + l.Name
}

// String returns the resource's name.
func (l Link) String() string { return l.Name }
