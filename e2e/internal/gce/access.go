package gce

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

// installation returns the controller's account, roles and flags: those of
// deploy/gce.yaml, or with serviceAccounts those of a cluster that upstream ran.
func installation(serviceAccounts bool) (controlplane.Access, []string, error) {
	if serviceAccounts {
		return upstreamAccess(), []string{"--cloud-provider=gce", "--use-service-account-credentials"}, nil
	}
	objects, err := manifest.Load("gce")
	if err != nil {
		return controlplane.Access{}, nil, err
	}
	controller, err := objects.Workload(manifest.Controller)
	if err != nil {
		return controlplane.Access{}, nil, err
	}
	return controlplane.Access{
		Namespace:           controller.Namespace,
		Account:             controller.ServiceAccountName,
		ClusterRoles:        manifest.All[rbacv1.ClusterRole](objects),
		ClusterRoleBindings: manifest.All[rbacv1.ClusterRoleBinding](objects),
		Roles:               manifest.All[rbacv1.Role](objects),
		RoleBindings:        manifest.All[rbacv1.RoleBinding](objects),
	}, controller.Args(), nil
}

// upstreamAccess allows no more than the upstream GCE provider gets from its
// manifests and from kops's addon, so that a cluster can swap the image and
// keep its RBAC. The stock controllers rely on the roles that the API server
// itself binds to their accounts.
func upstreamAccess() controlplane.Access {
	const (
		managerAccount, managerRole   = "cloud-controller-manager", "system:cloud-controller-manager"
		providerAccount, providerRole = "cloud-provider", "gce:cloud-provider"
		core                          = ""
	)
	events := allow(core, "events", "create", "patch", "update")
	serviceStatus := allow(core, "services/status", "patch", "update")
	return controlplane.Access{
		Namespace: metav1.NamespaceSystem,
		Account:   managerAccount,
		ClusterRoles: []rbacv1.ClusterRole{
			{ObjectMeta: named(managerRole), Rules: []rbacv1.PolicyRule{
				events,
				serviceStatus,
				allow(rbacv1.APIGroupAll, rbacv1.ResourceAll, "list", "watch"),
				allow(core, "namespaces", "get"),
				allow(core, "nodes", "get", "patch", "update"),
				allow(core, "nodes/status", "patch", "update"),
				allow(core, "serviceaccounts", "create", "get", "update"),
				allow(core, "serviceaccounts/token", "create"),
				allow("authentication.k8s.io", "tokenreviews", "create"),
				allow("coordination.k8s.io", "leases", "create", "get", "update"),
				allow("events.k8s.io", "events", "create", "patch", "update"),
			}},
			{ObjectMeta: named(providerRole), Rules: []rbacv1.PolicyRule{events, serviceStatus}},
		},
		ClusterRoleBindings: []rbacv1.ClusterRoleBinding{
			{
				ObjectMeta: named(managerRole),
				RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: managerRole},
				Subjects:   account(managerAccount),
			},
			{
				ObjectMeta: named(providerRole),
				RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: providerRole},
				Subjects:   account(providerAccount),
			},
		},
		Roles: []rbacv1.Role{
			{
				ObjectMeta: named(providerRole),
				Rules: []rbacv1.PolicyRule{
					allow(core, "configmaps", "create", "get", "list", "patch", "update", "watch"),
				},
			},
		},
		RoleBindings: []rbacv1.RoleBinding{
			{
				ObjectMeta: named(providerRole),
				RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: providerRole},
				Subjects:   account(providerAccount),
			},
		},
	}
}

func allow(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func account(name string) []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: name}}
}
