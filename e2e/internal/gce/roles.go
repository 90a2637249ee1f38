package gce

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
)

// The roles here allow no more than each distribution gives the upstream provider. The
// stock controllers rely on the roles that the API server itself binds to their accounts.

// OpenShiftNamespace holds OpenShift's controller, and its lease.
const OpenShiftNamespace = "openshift-cloud-controller-manager"

const (
	managerAccount  = "cloud-controller-manager"
	providerAccount = "cloud-provider"
	core            = ""
)

// UpstreamAccess is that of upstream's default manifests, and of Cluster API's copy. It
// gives the account cloud-provider nothing, and nobody the right to write a Service's status.
func UpstreamAccess() controlplane.Access {
	access := controlplane.Access{Namespace: metav1.NamespaceSystem, Account: managerAccount}
	bind(&access, "system:cloud-controller-manager", access.Namespace, managerAccount,
		writeEvents(),
		allow(rbacv1.APIGroupAll, rbacv1.ResourceAll, "list", "watch"),
		allow(core, "namespaces", "get"),
		allow(core, "nodes", "get", "patch", "update"),
		allow(core, "nodes/status", "patch", "update"),
		allow(core, "serviceaccounts", "create", "get", "update"),
		allow(core, "serviceaccounts/token", "create"),
		allow("authentication.k8s.io", "tokenreviews", "create"),
		allow("coordination.k8s.io", "leases", "create", "get", "update"),
		allow("events.k8s.io", "events", "create", "patch", "update"),
	)
	return access
}

// KopsAccess is that of kops's addon.
func KopsAccess() controlplane.Access {
	const role = "gce:cloud-provider"
	access := UpstreamAccess()
	bind(&access, "kops:service-status", access.Namespace, managerAccount, writeServiceStatus())
	bindProvider(&access)
	access.Roles = []rbacv1.Role{{
		ObjectMeta: named(role),
		Rules:      []rbacv1.PolicyRule{allow(core, "configmaps", "create", "get", "list", "patch", "update", "watch")},
	}}
	access.RoleBindings = []rbacv1.RoleBinding{{
		ObjectMeta: named(role),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role},
		Subjects:   account(metav1.NamespaceSystem, providerAccount),
	}}
	return access
}

// GardenerAccess makes the manager an administrator. Its controllers' accounts are not.
func GardenerAccess() controlplane.Access {
	access := controlplane.Access{Namespace: metav1.NamespaceSystem, Account: managerAccount}
	bind(&access, "gardener:cloud-controller-manager", access.Namespace, managerAccount,
		allow(rbacv1.APIGroupAll, rbacv1.ResourceAll, rbacv1.VerbAll))
	bindProvider(&access)
	return access
}

// OpenShiftAccess lets the manager read no ConfigMap.
func OpenShiftAccess() controlplane.Access {
	access := controlplane.Access{Namespace: OpenShiftNamespace, Account: managerAccount}
	bind(&access, "cloud-controller-manager", access.Namespace, managerAccount,
		writeEvents(),
		allow(core, "nodes", rbacv1.VerbAll),
		allow(core, "nodes/status", "patch"),
		allow(core, "services", "list", "patch", "update", "watch"),
		allow(core, "services/status", "patch"),
		allow(core, "serviceaccounts", "create", "get", "list", "update", "watch"),
		allow(core, "serviceaccounts/token", "create"),
		allow("coordination.k8s.io", "leases", "create", "get", "list", "update", "watch"),
	)
	bindProvider(&access)
	return access
}

func bindProvider(access *controlplane.Access) {
	bind(access, "gce:cloud-provider", metav1.NamespaceSystem, providerAccount, writeEvents(), writeServiceStatus())
}

// bind adds a ClusterRole for one service account.
func bind(access *controlplane.Access, role, namespace, name string, rules ...rbacv1.PolicyRule) {
	access.ClusterRoles = append(access.ClusterRoles, rbacv1.ClusterRole{ObjectMeta: named(role), Rules: rules})
	access.ClusterRoleBindings = append(access.ClusterRoleBindings, rbacv1.ClusterRoleBinding{
		ObjectMeta: named(role),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   account(namespace, name),
	})
}

func writeEvents() rbacv1.PolicyRule        { return allow(core, "events", "create", "patch", "update") }
func writeServiceStatus() rbacv1.PolicyRule { return allow(core, "services/status", "patch", "update") }

func allow(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func account(namespace, name string) []rbacv1.Subject {
	return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}
}
