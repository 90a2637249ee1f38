package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
)

// With --use-service-account-credentials, the controllers act as these accounts of kube-system.
const (
	manager         = ""
	serviceAccount  = "service-controller"
	providerAccount = "cloud-provider"
	nodeAccount     = "node-controller"
	routeAccount    = "route-controller"
)

// A need is one request that the controller makes of the API server.
type need struct {
	account string
	request authorizationv1.ResourceAttributes
}

type needs []need

// add takes a resource as RBAC spells it, such as "nodes/status".
func (n *needs) add(account, namespace, resource, name string, verbs ...string) {
	request := authorizationv1.ResourceAttributes{Namespace: namespace, Name: name}
	request.Resource, request.Subresource, _ = strings.Cut(resource, "/")
	if request.Resource == "leases" {
		request.Group = coordinationv1.GroupName
	}
	if request.Resource == "endpointslices" {
		request.Group = discoveryv1.GroupName
	}
	for _, request.Verb = range verbs {
		*n = append(*n, need{account, request})
	}
}

func (n need) String() string {
	r := n.request
	text := strings.TrimSpace(strings.TrimSuffix(r.Verb+" "+r.Resource+"/"+r.Subresource, "/") + " " + r.Name)
	if r.Namespace != "" {
		text += " in " + r.Namespace
	}
	return text
}

// needsOf lists the requests of the controllers that a command line turns on.
func needsOf(ctx context.Context, client kubernetes.Interface, line *config.CommandLine, file *config.File) needs {
	const system = metav1.NamespaceSystem
	var n needs
	n.add(manager, "", "nodes", "", "list", "watch")
	if line.Services {
		n.add(manager, "", "services", "", "list", "watch")
		n.add(providerAccount, system, "configmaps", "ingress-uid", "list")
	}
	if line.ObserveOnly {
		return n
	}
	if line.LeaderElection {
		n.add(manager, line.LeaseNamespace, "leases", "", "create")
		n.add(manager, line.LeaseNamespace, "leases", cmp.Or(line.LeaseName, defaultLease(file)), "get", "update")
	}
	if line.Services {
		n.add(serviceAccount, "", "services", "", "list")
		n.add(serviceAccount, "", "services/status", "", "patch")
		n.add(serviceAccount, "", "events", "", "create", "patch")
		if _, stored, _ := services.StoredClusterID(ctx, client); !stored {
			n.add(providerAccount, system, "configmaps", "", "create")
		}
	}
	if line.Nodes {
		n.add(nodeAccount, "", "nodes", "", "get", "update", "patch")
		n.add(nodeAccount, "", "nodes/status", "", "patch")
	}
	if line.NodeLifecycle {
		n.add(nodeAccount, "", "nodes", "", "get", "patch", "delete")
	}
	if line.Routes {
		n.add(routeAccount, "", "nodes/status", "", "patch")
	}
	if line.PodCIDRs {
		n.add(manager, "", "nodes", "", "patch")
	}
	return n
}

func defaultLease(file *config.File) string {
	if file != nil && file.SkipClassless {
		return "holdfast"
	}
	return "cloud-controller-manager"
}

// withTokens adds what the manager needs to act as the controllers' accounts.
func (n needs) withTokens(ctx context.Context, client kubernetes.Interface) needs {
	const system = metav1.NamespaceSystem
	all, seen := slices.Clone(n), map[string]bool{manager: true}
	for _, need := range n {
		if seen[need.account] {
			continue
		}
		seen[need.account] = true
		all.add(manager, system, "serviceaccounts", need.account, "get")
		all.add(manager, system, "serviceaccounts/token", need.account, "create")
		if _, err := client.CoreV1().ServiceAccounts(system).Get(ctx, need.account, metav1.GetOptions{}); err != nil {
			all.add(manager, system, "serviceaccounts", "", "create")
		}
	}
	return all
}

// CheckRoles asks the API server whether it would allow each of the controller's requests. The file may be nil.
func (c Controller) CheckRoles(
	ctx context.Context, client kubernetes.Interface, file *config.File, served []*v1.Service,
) *checkup.Check {
	check := checkup.New(CheckRoles)
	if c.Flags == nil {
		return check.Add(checkup.NotChecked, "what is needed depends on the controller's flags",
			"see the check "+CheckFlags)
	}
	all := needsOf(ctx, client, c.Flags, file)
	if c.Flags.Services && needsEndpointGroups(file, served) {
		all.add(manager, "", "endpointslices", "", "list", "watch")
	}
	if c.Flags.ServiceAccountCredentials {
		all = all.withTokens(ctx, client)
	}
	var users []string
	denied := map[string][]string{}
	for _, need := range all {
		name := c.User
		if c.Flags.ServiceAccountCredentials && need.account != manager {
			name = serviceaccount.MakeUsername(metav1.NamespaceSystem, need.account)
		}
		if name == "" {
			check.Add(checkup.NotChecked, "the cluster does not show which user the controller is",
				"name the user of its kubeconfig with --controller-user")
			continue
		}
		allowed, err := isAllowed(ctx, client, name, need)
		if err != nil {
			return check.Unreadable(err)
		}
		users = append(users, name)
		if !allowed && !slices.Contains(denied[name], need.String()) {
			denied[name] = append(denied[name], need.String())
		}
	}
	if len(users) > 0 {
		check.Subject = "of " + checkup.Some("user", users)
	}
	for _, name := range slices.Sorted(maps.Keys(denied)) {
		check.Add(checkup.Problem, name+" may not "+strings.Join(denied[name], ", "),
			"bind that user to a role that allows this, as the roles in deploy/gce.yaml do")
	}
	return check
}

// isAllowed creates a SubjectAccessReview, which the API server answers and does not store.
func isAllowed(ctx context.Context, client kubernetes.Interface, name string, n need) (bool, error) {
	groups := []string{user.AllAuthenticated}
	if namespace, _, err := serviceaccount.SplitUsername(name); err == nil {
		groups = append(groups, serviceaccount.MakeGroupNames(namespace)...)
	}
	review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: name, Groups: groups, ResourceAttributes: &n.request},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("ask what the controller may do: %w", err)
	}
	return review.Status.Allowed, nil
}
