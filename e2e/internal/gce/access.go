package gce

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
)

// access returns the controller's account and roles. They allow no more than
// the upstream GCE provider gets from its manifests and from kops's addon, so
// that a cluster can swap the image and keep its RBAC.
//
// With serviceAccounts, the stock controllers rely on the roles that the API
// server itself binds to their accounts. Without, the manager's own account
// also stands in for the provider's.
func access(serviceAccounts bool) controlplane.Access {
	const (
		managerAccount, managerRole   = "cloud-controller-manager", "system:cloud-controller-manager"
		providerAccount, providerRole = "cloud-provider", "gce:cloud-provider"
		core                          = ""
	)
	provider := providerAccount
	if !serviceAccounts {
		provider = managerAccount
	}
	events := allow(core, "events", "create", "patch", "update")
	serviceStatus := allow(core, "services/status", "patch", "update")
	return controlplane.Access{
		Account: managerAccount,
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
			{ObjectMeta: named(managerRole), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: managerRole}, Subjects: account(managerAccount)},
			{ObjectMeta: named(providerRole), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: providerRole}, Subjects: account(provider)},
		},
		Roles: []rbacv1.Role{
			{ObjectMeta: named(providerRole), Rules: []rbacv1.PolicyRule{allow(core, "configmaps", "create", "get", "list", "patch", "update", "watch")}},
		},
		RoleBindings: []rbacv1.RoleBinding{
			{ObjectMeta: named(providerRole), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: providerRole}, Subjects: account(provider)},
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
