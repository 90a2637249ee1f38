package fake

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

const tokenReply = `{"access_token":"fake-token","expires_in":3599,"token_type":"Bearer"}`

func (c *Cloud) serviceAccount() string {
	return "fake@" + c.opts.Project + ".iam.gserviceaccount.com"
}

func (c *Cloud) serveMetadata(w http.ResponseWriter, r *http.Request) {
	const flavorHeader, flavor = "Metadata-Flavor", "Google"
	// Clients recognise a metadata server by this header in its answer to "/".
	w.Header().Set(flavorHeader, flavor)
	w.Header().Set("Content-Type", "application/text")
	if r.URL.Path == "/" {
		_, _ = io.WriteString(w, "computeMetadata/\n")
		return
	}
	path, _ := strings.CutPrefix(r.URL.Path, "/computeMetadata/v1/")
	value, ok := c.metadata()[path]
	switch {
	case !ok:
		http.NotFound(w, r)
	case r.Header.Get(flavorHeader) != flavor:
		http.Error(w, "Missing required header: Metadata-Flavor", http.StatusForbidden)
	default:
		if strings.HasSuffix(path, "/token") {
			w.Header().Set("Content-Type", "application/json")
		}
		_, _ = io.WriteString(w, value)
	}
}

func (c *Cloud) metadata() map[string]string {
	networkOwner := ProjectNumber
	if c.opts.NetworkProject != c.opts.Project {
		networkOwner = hostProjectNumber
	}
	return map[string]string{
		"project/project-id":                      c.opts.Project,
		"project/numeric-project-id":              strconv.Itoa(ProjectNumber),
		"instance/zone":                           fmt.Sprintf("projects/%d/zones/%s", ProjectNumber, c.opts.Zones[0]),
		"instance/network-interfaces/0/network":   fmt.Sprintf("projects/%d/networks/%s", networkOwner, defaultName),
		"instance/service-accounts/default/email": c.serviceAccount(),
		"instance/service-accounts/default/token": tokenReply,
		"universe/universe-domain":                "googleapis.com",
	}
}
