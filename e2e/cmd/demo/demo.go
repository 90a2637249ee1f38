package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

const (
	// stepTimeout bounds each wait, generously.
	stepTimeout = 2 * time.Minute
	// rounds of probes take about a second.
	rounds = 100
)

type demo struct {
	cluster    *gce.Cluster
	controller *manager.Manager
	out        *log.Logger
	balancers  []balancer
}

type balancer struct {
	service *v1.Service
	ips     []netip.Addr
}

func (b balancer) targets() (targets []prober.Target) {
	for _, ip := range b.ips {
		targets = append(targets, gce.Targets(ip, b.service.Spec.Ports...)...)
	}
	return targets
}

func (d *demo) perform(ctx context.Context, wanted manifest) error {
	d.out.Print("Starting the controller")
	if err := d.startController(ctx); err != nil {
		return err
	}
	stopEvents, err := d.showEvents(ctx)
	if err != nil {
		return err
	}
	defer stopEvents()
	for _, skipped := range wanted.skipped {
		d.out.Printf("Skipping %s", skipped)
	}
	for _, service := range wanted.services {
		if err := d.serve(ctx, service); err != nil {
			return err
		}
	}
	if err := d.restartUnderTraffic(ctx); err != nil {
		return err
	}
	for _, b := range d.balancers {
		if err := d.moveUnderTraffic(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) startController(ctx context.Context) error {
	// With an election, the second process would only wait 15 s for the first one's lease.
	// The fake's traffic does not lag, so an edit under -keep need not wait the usual settle time.
	started, err := d.cluster.Controllers.Start(ctx, "--leader-elect=false", "--cloud-settle-time=2s")
	if err == nil {
		d.controller = started
	}
	return err
}

// serve creates a Service and waits for its load balancer.
func (d *demo) serve(ctx context.Context, saved *v1.Service) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	service, changes := adaptService(saved, gce.ClientIP())
	d.out.Printf("Applying the Service %s/%s", service.Namespace, service.Name)
	for _, change := range changes {
		d.out.Print("  ", change)
	}

	core := d.cluster.Client.CoreV1()
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: service.Namespace}}
	if _, err := core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil &&
		!apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the Service's namespace: %w", err)
	}
	if err := d.cluster.SetPods(ctx, service, gce.PodsOn(0, 1, 2)...); err != nil {
		return err
	}
	services := core.Services(service.Namespace)
	if _, err := services.Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create the Service: %w", err)
	}

	var refusal error
	err := d.controller.Await(ctx, func() error {
		current, err := services.Get(ctx, service.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		_, err = controlplane.ServedIP(current)
		if isRefused(current) {
			refusal = err
			return nil
		}
		if err != nil {
			return err
		}
		ips, err := controlplane.PublishedIPs(current)
		for _, ip := range ips {
			d.out.Printf("The Service %s has the IP %s", service.Name, ip)
		}
		d.balancers = append(d.balancers, balancer{current, ips})
		return err
	})
	return errors.Join(err, refusal)
}

func isRefused(service *v1.Service) bool {
	condition := controlplane.InSync(service)
	return condition != nil && condition.Status == metav1.ConditionFalse &&
		condition.Reason != string(loadbalancer.ReasonSyncing)
}

func (d *demo) restartUnderTraffic(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var targets []prober.Target
	for _, b := range d.balancers {
		targets = append(targets, b.targets()...)
	}
	d.out.Print("Sending traffic, on long-lived connections and on new ones")
	traffic := prober.Start(bounded, targets...)
	defer traffic.Stop()
	if err := traffic.AwaitRounds(bounded, rounds); err != nil {
		return err
	}

	writesBefore := len(d.cluster.Cloud.CallsOf(fake.Write))
	d.out.Print("Killing the controller with SIGKILL")
	d.controller.Kill()
	d.out.Print("Starting it again, and waiting until it has checked every Service")
	if err := d.startController(ctx); err != nil {
		return err
	}
	if err := d.controller.AwaitCount(bounded, manager.Ensured(), len(d.balancers)); err != nil {
		return err
	}
	if err := traffic.AwaitRounds(bounded, rounds); err != nil {
		return err
	}
	return d.judge(d.cluster.Cloud.CallsOf(fake.Write)[writesBefore:], traffic.Stop())
}

func (d *demo) judge(writes []fake.Call, traffic prober.Report) error {
	d.out.Printf("\n  Cloud writes since the kill: %d", len(writes))
	for _, write := range writes {
		d.out.Printf("    %s %s", write.Method, write.Resource)
	}
	d.showTraffic(traffic)
	if len(writes) > 0 || traffic.Failed() > 0 {
		return errors.New("the restart should have cost no write and no request")
	}
	return nil
}

func (d *demo) showTraffic(traffic prober.Report) {
	d.out.Printf("  Failed requests:             %d of %d", traffic.Failed(), traffic.Sent)
	for _, failure := range traffic.Failures {
		d.out.Printf("    %v", failure)
	}
	d.out.Printf("  Answered by:                 %s\n\n", strings.Join(slices.Sorted(maps.Keys(traffic.Answers)), ", "))
}

// stayUp says how to use the cluster, and returns on Ctrl-C.
func (d *demo) stayUp(ctx context.Context) error {
	assets, err := controlplane.Assets()
	if err != nil {
		return err
	}
	d.out.Printf("In another terminal:\n\n  export KUBECONFIG=%s %s",
		process.Quote(d.cluster.Kubeconfig), d.cluster.MetadataVariable())
	d.out.Printf("  go run ./cmd/holdfast status --cloud-config %s", process.Quote(d.cluster.ConfigFile))
	for _, b := range d.balancers {
		d.out.Printf("  %s describe service -n %s %s",
			process.Quote(filepath.Join(assets, "kubectl")), b.service.Namespace, b.service.Name)
		for _, target := range b.targets() {
			if target.Protocol == v1.ProtocolTCP {
				d.out.Printf("  curl http://%s/", target.Address)
			} else {
				d.out.Printf("  echo hello | nc -u -w 1 %s %d", target.Address.Addr(), target.Address.Port())
			}
		}
	}
	d.out.Print("\nPorts below 1024 are shifted up by 61000, so that no root is needed.\nStaying up until Ctrl-C")
	stopEvents, err := d.showEvents(ctx)
	if err != nil {
		return err
	}
	defer stopEvents()
	// The end of ctx kills the controller.
	<-d.controller.Done()
	if ctx.Err() == nil {
		return fmt.Errorf("%w\n%s", manager.ErrEnded, process.Tail(d.controller.Output(), 10))
	}
	return nil
}
