package e2e

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
)

// startRelease runs a workload of the chart with the flags, the gce.conf and the roles that these values give it.
func (r *rig) startRelease(t *testing.T, name, values string) {
	t.Helper()
	helm, err := exec.LookPath(cmp.Or(os.Getenv("HELM"), "helm"))
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	cmd := exec.CommandContext(t.Context(), helm, "template", "../deploy/chart", "--namespace=holdfast-system",
		"--set=provider=gce,"+values, "--set-file=gce.config="+r.ConfigFile)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	text, err := cmd.Output()
	must(t, err)
	objects, err := manifest.Parse(text)
	must(t, err)
	workload, err := objects.Workload(name)
	must(t, err)
	kubeconfig, err := r.Grant(t.Context(), controlplane.Access{
		Namespace: workload.Namespace, Account: workload.ServiceAccountName,
		ClusterRoles:        manifest.All[rbacv1.ClusterRole](objects),
		ClusterRoleBindings: manifest.All[rbacv1.ClusterRoleBinding](objects),
		Roles:               manifest.All[rbacv1.Role](objects),
		RoleBindings:        manifest.All[rbacv1.RoleBinding](objects),
	})
	must(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "gce.conf")
	must(t, os.WriteFile(config, []byte(manifest.All[v1.ConfigMap](objects)[0].Data["gce.conf"]), 0o600))
	pods, err := manager.NewDeployment(manager.Options{
		Program: program(t, "cloud-controller-manager"), Dir: dir, Env: []string{r.MetadataVariable()},
		Flags: append(workload.Args(), "--cloud-config="+config, "--kubeconfig="+kubeconfig,
			"--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig),
	})
	must(t, err)
	t.Cleanup(pods.Close)
	t.Cleanup(func() { reviewLogs(t, pods.Started()) })
	r.controller, err = pods.Start(context.WithoutCancel(t.Context()))
	must(t, err)
}

func TestChartsObserverAndClassOnlyModeWorkUnderTheirRoles(t *testing.T) {
	// The cluster has upstream's roles, and none of the chart's.
	r := newRig(t, gce.Options{Nodes: 1, ServiceAccounts: true})
	r.create(t, "classless")

	r.startRelease(t, "holdfast-observer", "observeOnly=true")
	r.eventually(t, func() error {
		if log := r.controller.Output(); !strings.Contains(log, "create forwarding rule") {
			return fmt.Errorf("the observer has no plan for the Service:\n%s", log)
		}
		return nil
	})
	if writes := r.writes(); len(writes) > 0 {
		t.Errorf("the observer wrote: %v", writes)
	}

	r.startRelease(t, manifest.Controller, "gce.classOnly=true")
	classed := r.serve(t, "classed", func(s *v1.Service) { s.Spec.LoadBalancerClass = new("holdfast-lb.io/lb") })
	wantUnbroken(t, probe(t, classed.targets()...))
	r.delete(t, "classed")
	r.awaitGone(t, "classed")
	if classless := r.get(t, "classless"); len(classless.Finalizers)+len(classless.Status.Conditions) > 0 {
		t.Errorf("the Service without a class was touched: %v", classless)
	}
	leases, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	var names []string
	for _, lease := range leases.Items {
		if !strings.HasPrefix(lease.Name, "apiserver-") {
			names = append(names, lease.Name)
		}
	}
	if !slices.Equal(names, []string{"holdfast"}) {
		t.Errorf("the Leases are %q, want only holdfast", names)
	}
}
