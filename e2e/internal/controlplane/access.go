package controlplane

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Access is a service account, and the RBAC objects that come with it. Its
// Roles and RoleBindings are in kube-system, wherever the account is.
type Access struct {
	Namespace, Account  string
	ClusterRoles        []rbacv1.ClusterRole
	ClusterRoleBindings []rbacv1.ClusterRoleBinding
	Roles               []rbacv1.Role
	RoleBindings        []rbacv1.RoleBinding
}

// Grant creates the RBAC objects, and returns the path of a kubeconfig that
// acts as the account.
func (c *ControlPlane) Grant(ctx context.Context, access Access) (string, error) {
	rbac := c.Client.RbacV1()
	if err := errors.Join(
		createAll(ctx, access.ClusterRoles, rbac.ClusterRoles().Create),
		createAll(ctx, access.ClusterRoleBindings, rbac.ClusterRoleBindings().Create),
		createAll(ctx, access.Roles, rbac.Roles(metav1.NamespaceSystem).Create),
		createAll(ctx, access.RoleBindings, rbac.RoleBindings(metav1.NamespaceSystem).Create),
	); err != nil {
		return "", fmt.Errorf("grant %s its roles: %w", access.Account, err)
	}
	_, path, err := c.addUser(access.Account, envtest.User{
		Name:   serviceaccount.MakeUsername(access.Namespace, access.Account),
		Groups: serviceaccount.MakeGroupNames(access.Namespace),
	})
	return path, err
}

func createAll[T any](
	ctx context.Context, objects []T, create func(context.Context, *T, metav1.CreateOptions) (*T, error),
) error {
	for i := range objects {
		if _, err := create(ctx, &objects[i], metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
