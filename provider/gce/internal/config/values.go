package config

import (
	"cmp"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
	"unicode"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// GCE's names are all in lower case, so the parsers fold case before matching.
var (
	namePattern   = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	prefixPattern = regexp.MustCompile(`^[a-z][-a-z0-9]{0,62}$`)
	// An old project's ID may start with a domain, as in example.com:shop.
	projectPattern = regexp.MustCompile(`^([a-z0-9][-a-z0-9.]*:)?[a-z0-9][-a-z0-9]*$`)
	zonePattern    = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+){2,}$`)
)

// bare removes the quotes that gcfg does not know.
func bare(text string) string {
	return strings.TrimSpace(strings.Trim(strings.TrimSpace(text), "'‘’“”"))
}

// words splits a list, whether it repeats its key or shares a line.
func words(lines []string) []string {
	var found []string
	for word := range strings.FieldsFuncSeq(strings.Join(lines, ","), func(r rune) bool {
		return r == ',' || unicode.IsSpace(r)
	}) {
		word = bare(word)
		if word != "" {
			found = append(found, word)
		}
	}
	return found
}

func match(pattern *regexp.Regexp, text, want string) (string, error) {
	if lower := strings.ToLower(text); pattern.MatchString(lower) {
		return lower, nil
	}
	return "", fmt.Errorf("%q is not %s", text, want)
}

func parseName(text string) (string, error) {
	return match(namePattern, text, "a name: up to 63 letters, digits and hyphens, from a letter to a letter or digit")
}

func parsePrefix(text string) (string, error) {
	return match(prefixPattern, text, "the start of a name: a letter, then letters, digits and hyphens")
}

func parseProject(text string) (string, error) {
	return match(projectPattern, nameIn("projects", text), "a project's ID or number")
}

func parseZone(text string) (string, error) {
	return match(zonePattern, nameIn("zones", text), "a zone, such as us-central1-a")
}

// nameIn returns the name from a link into the collection, and other text as it is.
func nameIn(collection, text string) string {
	if link := strings.TrimSuffix(text, "/"); strings.EqualFold(path.Base(path.Dir(link)), collection) {
		return path.Base(link)
	}
	return text
}

func parseNetwork(text string) (cloudapi.Link, error) {
	return parseLink(text, "networks", "global", "projects/PROJECT/global/networks/NAME")
}

func parseSubnetwork(text string) (cloudapi.Link, error) {
	return parseLink(text, "subnetworks", "regions", "projects/PROJECT/regions/REGION/subnetworks/NAME")
}

func parseLink(text, collection, scope, form string) (cloudapi.Link, error) {
	if !strings.Contains(text, "/") {
		name, err := parseName(text)
		return cloudapi.Link{Collection: collection, Name: name}, err
	}
	link, err := cloudapi.ParseLink(strings.ToLower(text))
	kind, _, _ := strings.Cut(link.Scope, "/")
	if err != nil || link.Collection != collection || kind != scope ||
		!namePattern.MatchString(link.Name) || (link.Project != "" && !projectPattern.MatchString(link.Project)) {
		return cloudapi.Link{}, fmt.Errorf("%q is neither a name nor a URL that ends in %s", text, form)
	}
	return link, nil
}

func isIPv6Stack(text string) (bool, error) {
	switch strings.ToUpper(text) {
	case "IPV4", "IPV4_IPV6":
		return false, nil
	case "IPV6":
		return true, nil
	default:
		return false, fmt.Errorf("%q is not IPV4, IPV4_IPV6 or IPV6", text)
	}
}

func parseEndpoint(text string) (string, error) {
	endpoint, err := parseURL(text)
	if err != nil {
		return "", err
	}
	endpoint.Path = cmp.Or(strings.TrimRight(endpoint.Path, "/"), "/compute/v1") + "/"
	return endpoint.String(), nil
}

func parseTokenURL(text string) (string, error) {
	if strings.EqualFold(text, DefaultCredentials) {
		return DefaultCredentials, nil
	}
	if _, err := parseURL(text); err != nil {
		return "", fmt.Errorf("%w, nor %s for Application Default Credentials", err, DefaultCredentials)
	}
	return text, nil
}

func parseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
		return nil, fmt.Errorf("%q is not an http or https URL", text)
	}
	return parsed, nil
}

func isDisabled(text string) (bool, error) {
	disabled := strings.EqualFold(text, "Disabled")
	if !disabled && !strings.EqualFold(text, "Enabled") {
		return false, fmt.Errorf("%q is not Enabled or Disabled", text)
	}
	return disabled, nil
}

func parseBackend(text string) (model.Backend, error) {
	backend := model.Backend(strings.ToLower(text))
	if !backend.Valid() {
		return "", fmt.Errorf("%q is not %s or %s", text, model.Classic, model.EndpointGroups)
	}
	return backend, nil
}

func parseInterruptions(text string) (model.Interruptions, error) {
	policy := model.Interruptions(strings.ToLower(text))
	if !policy.Valid() {
		return "", fmt.Errorf("%q is not %s, %s or %s", text, model.Unavoidable, model.Never, model.Allowed)
	}
	return policy, nil
}
