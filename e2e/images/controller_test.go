//go:build linux

package images_test

import (
	"context"
	"crypto/x509"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/image"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheControllersImageServesOnTheFake(t *testing.T) {
	objects, err := manifest.Load("gce")
	must(t, err)
	workload, err := objects.Workload(manifest.Controller)
	must(t, err)
	built, err := image.Open(workload.Containers[0].Image)
	if err != nil {
		t.Skip(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	cluster, err := gce.Start(ctx, gce.Options{Nodes: 2})
	must(t, err)
	defer func() { must(t, cluster.Close()) }()
	cluster.Cloud.Listen()
	_, err = cluster.Client.CoreV1().Namespaces().Create(ctx,
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: workload.Namespace}}, metav1.CreateOptions{})
	must(t, err)

	node := image.Node{Dir: t.TempDir()}
	config, err := os.ReadFile(cluster.ConfigFile)
	must(t, err)
	must(t, node.Write(image.ConfigMapDir("holdfast-config")+"/gce.conf", config))
	admin, err := clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig)
	must(t, err)
	address := netip.MustParseAddrPort(strings.Trim(strings.TrimPrefix(admin.Host, "https:"), "/"))
	spec, err := node.Workload(ctx, image.Cluster{Client: cluster.Client, Address: address, CA: admin.CAData}, workload)
	must(t, err)
	spec.Env = append(spec.Env, cluster.MetadataVariable())
	confine := filepath.Join(os.Getenv("HOLDFAST_LAB_PROGRAMS"), "confine")
	controller, err := process.Start(exec.CommandContext(ctx, confine, spec.Argument()), t.TempDir())
	must(t, err)
	defer controller.Kill()

	services := cluster.Client.CoreV1().Services(metav1.NamespaceDefault)
	service, err := services.Create(ctx, controlplane.NewService("web"), metav1.CreateOptions{})
	must(t, err)
	var ip netip.Addr
	if err := poll.Until(ctx, func() error {
		service, err = services.Get(ctx, "web", metav1.GetOptions{})
		if err == nil {
			ip, err = controlplane.ServedIP(service)
		}
		return err
	}); err != nil {
		t.Fatalf("%v\n%s", err, process.Tail(controller.Output(), 20))
	}
	probes := prober.Start(ctx, gce.Targets(ip, service.Spec.Ports...)...)
	must(t, probes.AwaitRounds(ctx, 3))
	if report := probes.Stop(); report.Failed() > 0 {
		t.Errorf("%d of %d probes failed: %v", report.Failed(), report.Sent, report.Failures)
	}

	for _, path := range []string{built.Entrypoint[0], "/cloud-controller-manager"} {
		spec.Command = []string{path, "--version"}
		output, err := exec.CommandContext(ctx, confine, spec.Argument()).CombinedOutput()
		if err != nil || !strings.HasPrefix(string(output), "Kubernetes v") {
			t.Errorf("%s --version prints %q: %v", path, output, err)
		}
	}
	// The fake speaks plain HTTP, but Google does not.
	roots, err := os.ReadFile(filepath.Join(built.Root, "etc/ssl/certs/ca-certificates.crt"))
	if err != nil || !x509.NewCertPool().AppendCertsFromPEM(roots) {
		t.Errorf("the image has no root certificates: %v", err)
	}
}
