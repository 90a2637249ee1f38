package gce

import (
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

// Installation is how a cluster starts the controller.
type Installation struct {
	Access controlplane.Access
	// Config is gce.conf. It must end in the global section, which gets the fake's endpoint.
	Config     string
	Flags, Env []string
}

// installation returns the one that the options name, or else that of deploy/gce.yaml.
func (o Options) installation() (Installation, error) {
	config := fmt.Sprintf(configFormat, Project, Region, NodeTag)
	switch {
	case o.Installation != nil:
		return *o.Installation, nil
	case o.ServiceAccounts:
		flags := []string{"--cloud-provider=gce", "--use-service-account-credentials"}
		return Installation{Access: KopsAccess(), Config: config, Flags: flags}, nil
	}
	objects, err := manifest.Load("gce")
	if err != nil {
		return Installation{}, err
	}
	controller, err := objects.Workload(manifest.Controller)
	if err != nil {
		return Installation{}, err
	}
	access := controlplane.Access{
		Namespace:           controller.Namespace,
		Account:             controller.ServiceAccountName,
		ClusterRoles:        manifest.All[rbacv1.ClusterRole](objects),
		ClusterRoleBindings: manifest.All[rbacv1.ClusterRoleBinding](objects),
		Roles:               manifest.All[rbacv1.Role](objects),
		RoleBindings:        manifest.All[rbacv1.RoleBinding](objects),
	}
	return Installation{Access: access, Config: config, Flags: controller.Args()}, nil
}
