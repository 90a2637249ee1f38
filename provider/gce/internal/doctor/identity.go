package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const credentialsVariable = "GOOGLE_APPLICATION_CREDENTIALS" //nolint:gosec // It is only the variable's name.

// serviceAccountOf returns the e-mail address of the service account behind credentials. It is empty for a person's.
func serviceAccountOf(ctx context.Context, credentials *google.Credentials) (string, error) {
	if credentials.JSON == nil {
		return metadata.EmailWithContext(ctx, "default")
	}
	var file struct {
		Email         string `json:"client_email"`
		Impersonation string `json:"service_account_impersonation_url"`
	}
	if err := json.Unmarshal(credentials.JSON, &file); err != nil || file.Impersonation == "" {
		return file.Email, err
	}
	return strings.TrimSuffix(path.Base(file.Impersonation), ":generateAccessToken"), nil
}

// checkIdentity says how far a test of one identity's permissions holds for the controller.
func (a Access) checkIdentity(ctx context.Context, check *checkup.Check, tested string) (isController bool) {
	actual, err := a.controllerAccount(ctx, check)
	if err != nil {
		check.Unreadable(err)
	}
	switch {
	case tested != "" && actual == "":
		check.Add(checkup.Warning, "the cluster does not show whether the controller runs as "+tested,
			"make sure that it does")
	case tested == "" || tested != actual:
		if actual == "" {
			actual = "ITS-SERVICE-ACCOUNT"
		}
		check.Add(checkup.NotChecked, "the controller's own permissions were not tested",
			fmt.Sprintf("run gcloud auth application-default login --impersonate-service-account=%s, or set %s to "+
				"its key file, and run doctor again", actual, credentialsVariable))
		return false
	}
	return true
}

// controllerAccount returns the service account of the controller's VM, if the controller
// uses that one. It also checks the VM's access scopes, which limit any role.
func (a Access) controllerAccount(ctx context.Context, check *checkup.Check) (string, error) {
	program := a.Controller.Program
	if program == nil || a.File.TokenURL != "" || program.Variable(credentialsVariable) != nil {
		return "", nil
	}
	var vm inventory.ID
	for i := range a.Nodes {
		if a.Nodes[i].Name == program.Pod.Spec.NodeName {
			vm, _ = inventory.IDOf(&a.Nodes[i])
		}
	}
	if vm.Name == "" {
		return "", nil
	}
	found, err := cloudapi.Read(ctx, a.API,
		a.API.Compute.Instances.Get(vm.Project, vm.Zone, vm.Name).Fields("serviceAccounts"))
	if err != nil {
		return "", fmt.Errorf("find the service account of the controller's VM %s: %w", vm.Name, err)
	}
	mayWrite := func(scope string) bool { return scope == compute.CloudPlatformScope || scope == compute.ComputeScope }
	if len(found.ServiceAccounts) == 0 || !slices.ContainsFunc(found.ServiceAccounts[0].Scopes, mayWrite) {
		check.Add(checkup.Problem,
			fmt.Sprintf("the controller's VM %s has no service account with a scope that allows writes", vm.Name),
			"give the VM the access scope cloud-platform or compute")
	}
	if len(found.ServiceAccounts) == 0 {
		return "", nil
	}
	return found.ServiceAccounts[0].Email, nil
}
