package fake

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	resourceManagerPath  = "/v1/projects/"
	testPermissionsVerb  = ":testIamPermissions"
	maxTestedPermissions = 100
)

// permissionList is both the request and the reply of testIamPermissions.
type permissionList struct {
	Permissions []string `json:"permissions"`
}

// DenyPermissions sets the permissions that projects.testIamPermissions reports as
// missing in a project. It makes no Compute call fail: an Outage or Intercept does that.
func (c *Cloud) DenyPermissions(project string, permissions ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live.denied == nil {
		c.live.denied = map[string][]string{}
	}
	c.live.denied[project] = slices.Clone(permissions)
}

// serveResourceManager serves projects.testIamPermissions, the one method of
// the Cloud Resource Manager API that the fake has. Every caller gets the same answer.
func (c *Cloud) serveResourceManager(w http.ResponseWriter, r *http.Request) {
	project, isTest := strings.CutSuffix(strings.TrimPrefix(r.URL.Path, resourceManagerPath), testPermissionsVerb)
	if !isTest || r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	project = c.projectID(project)
	index, fault := c.logCall(Call{
		Method: "projects.testIamPermissions", Resource: string(projectRef(project)), Kind: Read, Time: time.Now(),
	})
	granted, failure := c.testPermissions(project, r.Body)
	if fault != nil && fault.failure() != nil {
		failure = fault.failure()
	}
	if failure != nil {
		c.logStatus(index, failure.status)
		writeJSON(w, failure.status, failure.reply(), nil)
		return
	}
	c.logStatus(index, http.StatusOK)
	writeJSON(w, http.StatusOK, granted, nil)
}

func (c *Cloud) testPermissions(project string, body io.Reader) (*permissionList, *apiError) {
	var asked permissionList
	if err := json.NewDecoder(io.LimitReader(body, maxRequestBytes)).Decode(&asked); err != nil {
		return nil, asAPIError(errBadJSON(err))
	}
	isMalformed := func(name string) bool { return strings.Count(name, ".") != 2 || strings.Contains(name, "*") }
	switch {
	case project != c.opts.Project && project != c.opts.NetworkProject:
		return nil, refusal(http.StatusForbidden, "forbidden", "The caller does not have permission")
	case len(asked.Permissions) > maxTestedPermissions, slices.ContainsFunc(asked.Permissions, isMalformed):
		return nil, refusal(http.StatusBadRequest, "badRequest", "Request contains an invalid argument.")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	asked.Permissions = slices.DeleteFunc(asked.Permissions, func(name string) bool {
		return slices.Contains(c.live.denied[project], name)
	})
	return &asked, nil
}
