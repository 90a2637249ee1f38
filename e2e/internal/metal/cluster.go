//go:build linux

package metal

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
)

// DirectorLabel is how the chart chooses directors.
const DirectorLabel = "holdfast-lb.io/director"

// StartCluster starts etcd and one API server on Control, registers the nodes
// and installs Holdfast's roles.
func (l *Lab) StartCluster(ctx context.Context) (err error) {
	if err := l.StartEtcd(ctx); err != nil {
		return err
	}
	l.server, err = l.StartAPIServer(ctx, l.Control)
	if err != nil {
		return err
	}
	if err := l.server.AwaitReady(ctx); err != nil {
		return err
	}
	l.API = l.server.Client
	machines := []*netlab.Machine{l.Worker, l.Overlaid}
	for _, d := range l.Directors {
		machines = append(machines, d.Machine)
	}
	var nodes []v1.Node
	for _, m := range machines {
		nodes = append(nodes, v1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Name:   m.Name,
				Labels: map[string]string{DirectorLabel: strconv.FormatBool(m != l.Worker && m != l.Overlaid)},
			},
			Status: v1.NodeStatus{Addresses: []v1.NodeAddress{
				{Type: v1.NodeInternalIP, Address: m.IPv4.String()},
				{Type: v1.NodeInternalIP, Address: m.IPv6.String()},
			}},
		})
	}
	in, address := install(), APIAddress(l.Control)
	return errors.Join(
		createAll(ctx, l.API.CoreV1().Nodes().Create, nodes...),
		Authorize(ctx, l.API),
		createAll(ctx, l.API.AppsV1().DaemonSets(in.namespace).Create, in.daemonSets...),
		l.Authority.writeKubeconfig(l.Path("controller.conf"), address, in.user(in.controller)),
		l.Authority.writeKubeconfig(l.Path("kube-proxy.conf"), address, pkix.Name{CommonName: "system:kube-proxy"}),
		l.WriteAgentKubeconfig(l.Path("agent.conf"), address),
	)
}

// Authorize creates Holdfast's namespace and roles.
func Authorize(ctx context.Context, api kubernetes.Interface) error {
	in, rbac := install(), api.RbacV1()
	errs := []error{
		createAll(ctx, api.CoreV1().Namespaces().Create, v1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: in.namespace},
		}),
		createAll(ctx, rbac.ClusterRoles().Create, in.clusterRoles...),
		createAll(ctx, rbac.ClusterRoleBindings().Create, in.clusterRoleBindings...),
	}
	for _, role := range in.roles {
		errs = append(errs, createAll(ctx, rbac.Roles(role.Namespace).Create, role))
	}
	for _, binding := range in.roleBindings {
		errs = append(errs, createAll(ctx, rbac.RoleBindings(binding.Namespace).Create, binding))
	}
	return errors.Join(errs...)
}

func createAll[T any](
	ctx context.Context, create func(context.Context, *T, metav1.CreateOptions) (*T, error), objects ...T,
) error {
	for i := range objects {
		if _, err := create(ctx, &objects[i], metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("create a %T: %w", objects[i], err)
		}
	}
	return nil
}

func (in installation) user(account string) pkix.Name {
	return pkix.Name{
		CommonName:   serviceaccount.MakeUsername(in.namespace, account),
		Organization: serviceaccount.MakeGroupNames(in.namespace),
	}
}

// WriteAgentKubeconfig writes a kubeconfig that has the agent's rights and no more.
func (l *Lab) WriteAgentKubeconfig(path string, server netip.AddrPort) error {
	in := install()
	return l.Authority.writeKubeconfig(path, server, in.user(in.agent))
}

// StartController starts a cloud-controller-manager on Control.
func (l *Lab) StartController(ctx context.Context) (*Program, error) {
	return l.Start(ctx, l.Control.Host, filepath.Join(l.env.Programs, "cloud-controller-manager"),
		append(install().controllerFlags,
			"--cloud-config="+l.ConfigFile(), "--kubeconfig="+l.Path("controller.conf"), "--secure-port=0")...)
}

// KubeProxy returns the path of kube-proxy, which not every control plane comes with.
func (l *Lab) KubeProxy() string { return filepath.Join(l.env.Assets, "kube-proxy") }

// StartKubeProxy starts kube-proxy on a node.
func (l *Lab) StartKubeProxy(ctx context.Context, m *netlab.Machine, mode string, flags ...string) (*Program, error) {
	return l.Start(ctx, m.Host, l.KubeProxy(), append(flags,
		"--proxy-mode="+mode, "--kubeconfig="+l.Path("kube-proxy.conf"), "--hostname-override="+m.Name,
		"--cluster-cidr=10.244.0.0/16,fd00:244::/32",
		// The conntrack limits are global, not per network namespace, so kube-proxy must leave them alone.
		"--conntrack-max-per-core=0", "--oom-score-adj=0", "--v=2", "--vmodule=proxier=4")...)
}
