package chart_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/internal/metal/replication"
)

func eventually(t *testing.T, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, poll.Until(ctx, check))
}

// A right is something that an account must, or must not, be able to do.
type right struct {
	allowed                                         bool
	account, verb, group, resource, namespace, name string
}

func (r right) check(ctx context.Context, cluster *controlplane.ControlPlane) error {
	review, err := cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx,
		&authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User: serviceaccount.MakeUsername(namespace, r.account),
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: r.verb, Group: r.group, Resource: r.resource, Namespace: r.namespace, Name: r.name,
				},
			},
		}, metav1.CreateOptions{})
	if err == nil && review.Status.Allowed != r.allowed {
		return fmt.Errorf("the API server disagrees with %+v", r)
	}
	return err
}

// The other suites find a right that is missing. These are the ones that they
// do not use, and ones that would be too much.
func TestPlainManifestsInstall(t *testing.T) {
	const controller, agent = manifest.Controller, manifest.Agent
	const leases, system = "coordination.k8s.io", metav1.NamespaceSystem
	for provider, rights := range map[string][]right{
		"gce": {
			{true, controller, "delete", "", "nodes", "", "node-0"},
			{true, controller, "create", "authentication.k8s.io", "tokenreviews", "", ""},
			{true, controller, "create", "authorization.k8s.io", "subjectaccessreviews", "", ""},
			{false, controller, "update", "discovery.k8s.io", "endpointslices", "default", "web"},
			{false, controller, "list", "", "secrets", system, ""},
			{false, controller, "list", "", "configmaps", system, ""},
			{false, controller, "patch", "", "services", "default", "web"},
			{false, controller, "update", leases, "leases", system, "kube-scheduler"},
		},
		"metal": {
			{true, controller, "watch", "", "configmaps", system, "extension-apiserver-authentication"},
			{true, agent, "patch", leases, "leases", namespace, "holdfast-director-a"},
			{false, controller, "patch", "", "nodes", "", "node-0"},
			{false, controller, "list", "discovery.k8s.io", "endpointslices", "", ""},
			{false, controller, "update", leases, "leases", system, "cloud-controller-manager"},
			{false, agent, "patch", leases, "leases", system, "kube-scheduler"},
			{false, agent, "patch", "", "nodes", "", "node-0"},
			{false, controller, "delete", leases, "leases", system, "kube-scheduler"},
			{false, agent, "patch", "", "services", "default", "web"},
		},
	} {
		t.Run(provider, func(t *testing.T) {
			kubectl, cluster := asset(t, "kubectl"), startCluster(t)
			run(t, kubectl, "--kubeconfig="+cluster.Kubeconfig, "--warnings-as-errors", "apply", "--validate=strict",
				"--filename="+root+"deploy/"+provider+".yaml", "--filename="+root+"deploy/static-pods")
			for _, r := range rights {
				eventually(t, func() error { return r.check(t.Context(), cluster) })
			}
		})
	}
}

func TestEveryValueGivesValidObjects(t *testing.T) {
	program, cluster := helm(t), startCluster(t)
	for _, provider := range []string{"gce", "metal"} {
		output := run(t, program, "--kubeconfig="+cluster.Kubeconfig, "upgrade", "--install",
			"holdfast-"+provider, chart,
			"--values=testdata/every-value.yaml", "--set=provider="+provider)
		if strings.Contains(strings.ToLower(string(output)), "warning") {
			t.Errorf("installing for %s:\n%s", provider, output)
		}
		run(t, program, "--kubeconfig="+cluster.Kubeconfig, "uninstall", "holdfast-"+provider)
	}
}

// The real DaemonSet controller decides which pods an upgrade replaces.
func TestAnUpgradeOfTheAgentLeavesKeepalivedRunning(t *testing.T) {
	program, manager, cluster := helm(t), asset(t, "kube-controller-manager"), startCluster(t)
	daemonSets, err := process.Start(command(t, manager, "--kubeconfig="+cluster.Kubeconfig,
		"--controllers=daemonset", "--leader-elect=false", "--secure-port=0"), t.TempDir())
	must(t, err)
	t.Cleanup(daemonSets.Kill)
	for name, labels := range map[string]map[string]string{
		"director": {"holdfast-lb.io/director": "true"}, "worker": nil,
	} {
		_, err := cluster.Client.CoreV1().Nodes().Create(t.Context(),
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		must(t, err)
	}

	install := func(image string) {
		run(t, program, "--kubeconfig="+cluster.Kubeconfig, "upgrade", "--install", "holdfast", chart,
			"--namespace="+namespace, "--create-namespace", "--set=provider=metal,metal.agent.image="+image, onePool)
	}
	// onlyPod waits until a DaemonSet has been acted on, and has one pod, of that image.
	onlyPod := func(component, image string) (pod v1.Pod) {
		eventually(t, func() error {
			set, err := cluster.Client.AppsV1().DaemonSets(namespace).
				Get(t.Context(), "holdfast-"+component, metav1.GetOptions{})
			if err != nil {
				return err
			}
			pods, err := cluster.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{
				LabelSelector: "app.kubernetes.io/component=" + component,
			})
			if err != nil {
				return err
			}
			if set.Status.ObservedGeneration != set.Generation || len(pods.Items) != 1 ||
				pods.Items[0].Spec.Containers[0].Image != image {
				return fmt.Errorf("want one pod of %s with the image %s; there are %d, and the status is %+v",
					component, image, len(pods.Items), set.Status)
			}
			pod = pods.Items[0]
			return nil
		})
		return pod
	}

	install("localhost/agent:old")
	onlyPod("agent", "localhost/agent:old")
	before := onlyPod("keepalived", "localhost/agent:old")
	install("localhost/agent:new")
	onlyPod("agent", "localhost/agent:new")
	if diff := cmp.Diff(before, onlyPod("keepalived", "localhost/agent:old")); diff != "" {
		t.Errorf("the upgrade touched keepalived's pod:\n%s", diff)
	}
}

func TestAnUpgradeKeepsTheCredentialsOfReplication(t *testing.T) {
	program, cluster := helm(t), startCluster(t)
	install := func(values string) map[string][]byte {
		run(t, program, "--kubeconfig="+cluster.Kubeconfig, "upgrade", "--install", "holdfast", chart,
			"--namespace="+namespace, "--create-namespace", "--set=provider=metal,"+values, onePool)
		secret, err := cluster.Client.CoreV1().Secrets(namespace).
			Get(t.Context(), "holdfast-replication", metav1.GetOptions{})
		must(t, err)
		return secret.Data
	}
	first := install("metal.config.traffic.dataPlane=ipvs")
	credentials := replication.Credentials{Dir: t.TempDir()}
	for name, content := range first {
		must(t, os.WriteFile(filepath.Join(credentials.Dir, name), content, 0o600))
	}
	must(t, credentials.Check())
	if !cmp.Equal(first, install("metal.config.traffic.dataPlane=nftables")) {
		t.Error("the upgrade has replaced the credentials")
	}
}
