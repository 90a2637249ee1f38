//go:build linux

package metal

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// installation is all that a deployment decides: who the programs are, what
// they may do and how they are called.
type installation struct {
	namespace string
	// controller and agent are service accounts in namespace.
	controller, agent string
	// The lab appends the flags that name its own files and addresses.
	controllerFlags, agentFlags []string

	clusterRoles        []rbacv1.ClusterRole
	clusterRoleBindings []rbacv1.ClusterRoleBinding
	roles               []rbacv1.Role
	roleBindings        []rbacv1.RoleBinding
}

// install is the lab's only source of roles and flags.
func install() installation {
	in := installation{namespace: "holdfast-system", controller: "holdfast-controller", agent: "holdfast-agent"}
	in.controllerFlags = []string{"--cloud-provider=metal", "--leader-elect-resource-namespace=" + in.namespace}

	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	subject := func(account string) []rbacv1.Subject {
		return []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: in.namespace, Name: account}}
	}
	bind := func(account, namespace, role string) {
		in.roleBindings = append(in.roleBindings, rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: account},
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: role}, Subjects: subject(account),
		})
	}
	grant := func(account string, local rbacv1.PolicyRule, everywhere ...rbacv1.PolicyRule) {
		name := metav1.ObjectMeta{Name: account}
		in.clusterRoles = append(in.clusterRoles, rbacv1.ClusterRole{ObjectMeta: name, Rules: everywhere})
		in.clusterRoleBindings = append(in.clusterRoleBindings, rbacv1.ClusterRoleBinding{
			ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account}, Subjects: subject(account),
		})
		name.Namespace = in.namespace
		in.roles = append(in.roles, rbacv1.Role{ObjectMeta: name, Rules: []rbacv1.PolicyRule{local}})
		bind(account, in.namespace, account)
	}

	grant(in.agent,
		rule("coordination.k8s.io", "leases", "create", "patch"),
		rule("", "services", "list", "watch"),
		rule("discovery.k8s.io", "endpointslices", "list", "watch"))
	grant(in.controller,
		rule("coordination.k8s.io", "leases", "create", "get", "update"),
		rule("", "services", "list", "watch"),
		rule("", "nodes", "list", "watch"),
		rule("", "services/status", "patch"),
		rule("", "events", "create", "patch"))
	bind(in.controller, metav1.NamespaceSystem, "extension-apiserver-authentication-reader")
	return in
}
