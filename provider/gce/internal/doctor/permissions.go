package doctor

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/cloudresourcemanager/v1"
	"google.golang.org/api/option"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/deploy"
	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
)

const (
	permissionsPerCall = 100
	permissionsTimeout = 30 * time.Second
)

// Access is what decides which IAM permissions the controller needs, and as whom.
type Access struct {
	Controller Controller
	Nodes      []v1.Node
	Services   []*v1.Service
	API        *cloudapi.Client
	File       *config.File
	// NetworkProject differs from the file's project under Shared VPC.
	NetworkProject string
}

// Check asks IAM which of the role's permissions the Application Default Credentials have.
// IAM answers only for the caller, so the check also says whether that is the controller.
func (a Access) Check(ctx context.Context) *checkup.Check {
	ctx, cancel := context.WithTimeout(ctx, permissionsTimeout)
	defer cancel()
	check := checkup.New(CheckPermissions)
	needed, err := a.needed()
	if err != nil {
		return check.Unreadable(err)
	}
	credentials, err := google.FindDefaultCredentials(ctx, cloudresourcemanager.CloudPlatformScope)
	if err != nil {
		return check.Unreadable(err)
	}
	tested, err := serviceAccountOf(ctx, credentials)
	if err != nil {
		return check.Unreadable(fmt.Errorf("find out whose the credentials are: %w", err))
	}
	check.Subject = "tested as " + tested
	if tested == "" {
		check.Subject = "tested as the user of the Application Default Credentials, who is not a service account"
	}
	isController := a.checkIdentity(ctx, check, tested)

	for _, project := range slices.Sorted(maps.Keys(needed)) {
		missing, err := a.missing(ctx, credentials.TokenSource, project, needed[project])
		switch {
		case err != nil:
			check.Add(checkup.NotChecked, fmt.Sprintf("test the permissions in project %s: %v", project, err),
				"enable cloudresourcemanager.googleapis.com, and use credentials with the scope cloud-platform")
		case isController:
			a.reportMissing(check, project, missing)
		case len(missing) > 0:
			check.Add(checkup.Warning,
				fmt.Sprintf("the tested identity lacks %s in project %s", checkup.Some("permission", missing), project),
				"nothing, unless the controller is to run as that identity")
		}
	}
	return check
}

// needed returns the permissions of deploy/gce-role.yaml that this controller uses, by project.
func (a Access) needed() (map[string][]string, error) {
	var role struct{ IncludedPermissions []string }
	if err := yaml.Unmarshal([]byte(deploy.GCERole()), &role); err != nil {
		return nil, fmt.Errorf("read the built-in role: %w", err)
	}
	routes := a.Controller.Flags == nil || a.Controller.Flags.Routes
	groupWrites := []string{"instanceGroups.create", "instanceGroups.delete", "instanceGroups.update"}
	keepsAddress := slices.ContainsFunc(a.Services, func(service *v1.Service) bool {
		return metav1.HasAnnotation(service.ObjectMeta, "holdfast-lb.io/keep-address")
	})
	setsLabels := slices.ContainsFunc(a.Services, func(service *v1.Service) bool {
		return metav1.HasAnnotation(service.ObjectMeta, "holdfast-lb.io/forwarding-rule-labels")
	})
	onlyClassic := !needsEndpointGroups(a.File, a.Services)
	needed := map[string][]string{}
	for _, permission := range role.IncludedPermissions {
		name := strings.TrimPrefix(permission, "compute.")
		resource, _, _ := strings.Cut(name, ".")
		switch {
		case resource == "routes" && !routes,
			(resource == "networkEndpointGroups" || resource == "regionHealthChecks") && onlyClassic,
			(name == "regionOperations.list" || name == "zoneOperations.list") && onlyClassic,
			name == "forwardingRules.setLabels" && !setsLabels,
			name == "addresses.setLabels" && !keepsAddress,
			resource == "firewalls" && a.File.UnmanagedFirewalls,
			name == "networks.updatePolicy" && !routes && a.File.UnmanagedFirewalls,
			slices.Contains(groupWrites, name) && a.File.UnmanagedGroups:
		case slices.Contains([]string{"firewalls", "routes", "networks", "subnetworks"}, resource):
			needed[a.NetworkProject] = append(needed[a.NetworkProject], permission)
		default:
			needed[a.File.Project] = append(needed[a.File.Project], permission)
		}
	}
	return needed, nil
}

func (a Access) missing(
	ctx context.Context, tokens oauth2.TokenSource, project string, permissions []string,
) ([]string, error) {
	service, err := cloudresourcemanager.NewService(ctx,
		option.WithHTTPClient(oauth2.NewClient(ctx, tokens)),
		option.WithEndpoint(resourceManagerEndpoint(a.File.Endpoint)))
	if err != nil {
		return nil, err
	}
	var granted []string
	for chunk := range slices.Chunk(permissions, permissionsPerCall) {
		request := &cloudresourcemanager.TestIamPermissionsRequest{Permissions: chunk}
		reply, err := service.Projects.TestIamPermissions(project, request).Context(ctx).Do()
		if err != nil {
			return nil, err
		}
		granted = append(granted, reply.Permissions...)
	}
	return slices.DeleteFunc(slices.Clone(permissions), func(p string) bool { return slices.Contains(granted, p) }), nil
}

// resourceManagerEndpoint follows gce.conf's api-endpoint, so that no call leaves by another way. Google's
// hosts, Private Service Connect's included, are named after their API. Any other host is taken to serve both.
func resourceManagerEndpoint(computeEndpoint string) string {
	endpoint, err := url.Parse(computeEndpoint)
	if err != nil || endpoint.Host == "" || endpoint.Host == "www.googleapis.com" {
		return "https://cloudresourcemanager.googleapis.com/"
	}
	host := endpoint.Host
	if rest, named := strings.CutPrefix(host, "compute"); named && strings.HasSuffix(rest, ".googleapis.com") {
		host = "cloudresourcemanager" + rest
	}
	return endpoint.Scheme + "://" + host + "/"
}

func (a Access) reportMissing(check *checkup.Check, project string, missing []string) {
	byEffect := map[string][]string{}
	for _, permission := range missing {
		effect := a.toleratedWithout(project, permission)
		byEffect[effect] = append(byEffect[effect], permission)
	}
	for _, effect := range slices.Sorted(maps.Keys(byEffect)) {
		result, message := checkup.Problem, fmt.Sprintf("project %s does not grant %s",
			project, strings.Join(byEffect[effect], ", "))
		if effect != "" {
			result, message = checkup.Warning, message+": "+effect
		}
		check.Add(result, message, "add that to the controller's role, or grant it the role of deploy/gce-role.yaml")
	}
}

// toleratedWithout says what follows if the controller can do without a permission, and is empty if it cannot.
func (a Access) toleratedWithout(project, permission string) string {
	name, inHost := strings.TrimPrefix(permission, "compute."), project != a.File.Project
	switch {
	case name == "globalOperations.list":
		return "a Service that is deleted just after a crash can leave a resource behind"
	case name == "regionOperations.list", name == "zoneOperations.list":
		return "a burst of changes reaches the read limit sooner"
	case name == "projects.get":
		return "gce.conf must name projects by ID, not by number"
	case inHost && (strings.HasPrefix(name, "firewalls.") || name == "networks.updatePolicy"):
		return "the host project's administrator must make each firewall change, as an Event will ask"
	case inHost && !strings.HasPrefix(name, "routes."):
		return "internal load balancers need a grant on their subnetwork then, which this test does not see"
	default:
		return ""
	}
}
