//go:build linux

package metal

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

// installation is all that a deployment decides: who the programs are, what
// they may do and how they are called.
type installation struct {
	namespace string
	// controller and agent are service accounts in namespace.
	controller, agent string
	// The lab appends the flags that name its own files and addresses.
	controllerFlags, agentFlags []string
	keepalivedPod               v1.PodSpec
	// No controller acts on these. The agents watch their own.
	daemonSets []appsv1.DaemonSet

	clusterRoles        []rbacv1.ClusterRole
	clusterRoleBindings []rbacv1.ClusterRoleBinding
	roles               []rbacv1.Role
	roleBindings        []rbacv1.RoleBinding
}

// install is the lab's only source of roles and flags: deploy/metal.yaml. That
// is compiled in, so it panics if the file is not as the chart's tests demand.
func install() installation {
	objects, loadErr := manifest.Load("metal")
	controller, controllerErr := objects.Workload(manifest.Controller)
	agent, agentErr := objects.Workload(manifest.Agent)
	keepalived, keepalivedErr := objects.Workload(manifest.Keepalived)
	if err := errors.Join(loadErr, controllerErr, agentErr, keepalivedErr); err != nil {
		panic(err)
	}
	return installation{
		namespace: agent.Namespace, controller: controller.ServiceAccountName, agent: agent.ServiceAccountName,
		controllerFlags: controller.Args(),
		// This agent runs outside a container, so it writes the sysctls in /proc directly.
		agentFlags:    append(agent.Args(), "--sysctl-dir=/proc/sys/net"),
		keepalivedPod: keepalived.PodSpec,
		daemonSets:    manifest.All[appsv1.DaemonSet](objects),

		clusterRoles:        manifest.All[rbacv1.ClusterRole](objects),
		clusterRoleBindings: manifest.All[rbacv1.ClusterRoleBinding](objects),
		roles:               manifest.All[rbacv1.Role](objects),
		roleBindings:        manifest.All[rbacv1.RoleBinding](objects),
	}
}
