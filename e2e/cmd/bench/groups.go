package main

import (
	"context"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	// The targets for Services on endpoint groups.
	groupsCreateSeconds, groupsRestartSeconds, podMoveSeconds = 10, 5, 2
	// driftReadsPerMinute is a tenth of the default of --cloud-reads-per-minute.
	driftReadsPerMinute = 120

	podMoves = 5
	// restingPasses is how many drift intervals the reads at rest are averaged over.
	restingPasses = 2

	attachMethod      = "networkEndpointGroups.attachNetworkEndpoints"
	listMembersMethod = "networkEndpointGroups.listNetworkEndpoints"
)

// groups measures creation, a restart and the move of a pod, for Services on endpoint groups.
func (b *bench) groups(ctx context.Context) error {
	b.onGroups = true
	size := fmt.Sprintf(" on endpoint groups, %d x %d", smallServices, smallNodes)
	creation, err := b.timeCreation(ctx)
	if err != nil {
		return err
	}
	b.results.add("Create all"+size, creation.figures(groupsCreateSeconds, noTarget, noTarget)...)

	b.progress.Print("Restarting")
	restart, err := b.timeStart(ctx)
	if err != nil {
		return err
	}
	b.results.add("Restart"+size, restart.figures(groupsRestartSeconds, noTarget, 0)...)

	b.progress.Printf("Moving %d pods, one after another", podMoves)
	var worst cost
	for i := range podMoves {
		move, err := b.timePodMove(ctx, serviceName(i))
		if err != nil {
			return err
		}
		worst.took = max(worst.took, move.took)
		worst.reads, worst.writes = max(worst.reads, move.reads), max(worst.writes, move.writes)
	}
	b.results.add("A pod's move"+size, worst.figures(podMoveSeconds, noTarget, 2)...)
	return nil
}

// timePodMove moves a pod to another node of its zone, and measures until that node is attached.
func (b *bench) timePodMove(ctx context.Context, name string) (cost, error) {
	service, err := b.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return cost{}, fmt.Errorf("read the Service %s: %w", name, err)
	}
	var attached atomic.Pointer[time.Time]
	b.Cloud.OnChange(func(call fake.Call) {
		own := strings.HasPrefix(path.Base(call.Resource), cloudprovider.DefaultLoadBalancerName(service))
		if own && call.Method == attachMethod {
			attached.Store(new(time.Now()))
		}
	})
	defer b.Cloud.OnChange(nil)
	began := time.Now()
	if err := b.SetPods(ctx, service, gce.PodsOn(1, 2, 3)...); err != nil {
		return cost{}, err
	}
	err = b.controller.Await(ctx, func() error {
		// A dump is costly, so it waits for the attach.
		if attached.Load() == nil {
			return fmt.Errorf("%s has attached no node", name)
		}
		if members := strings.Join(b.Cloud.Members(service), " "); members != "node-1 node-2 node-3" {
			return fmt.Errorf("the groups of %s hold %s", name, members)
		}
		return nil
	})
	if err != nil {
		return cost{}, err
	}
	return b.measureCost(ctx, began, attached.Load().Sub(began))
}

// groupsDrift measures the reads at rest of many Services on endpoint groups, at the default drift interval.
func (b *bench) groupsDrift(ctx context.Context) error {
	b.onGroups = true
	size := fmt.Sprintf(" on endpoint groups, %d x %d", largeServices, largeNodes)
	restart, err := b.timeRestartWith(ctx, largeServices)
	if err != nil {
		return err
	}
	peak := figure{"peak memory", mebibytes, restart.peak, noTarget}
	b.results.add("Restart"+size, append(restart.figures(noTarget, noTarget, 0), peak)...)

	b.progress.Printf("Waiting for a drift pass, and counting the calls of the next %d", restingPasses)
	passes, err := b.controller.Count(ctx, manager.DriftPasses())
	if err != nil {
		return err
	}
	if err := b.controller.AwaitCount(ctx, manager.DriftPasses(), passes+1); err != nil {
		return err
	}
	began, before := time.Now(), len(b.Cloud.Calls())
	if err := b.controller.AwaitCount(ctx, manager.DriftPasses(), passes+1+restingPasses); err != nil {
		return err
	}
	b.results.add("At rest"+size,
		restingFigures(b.Cloud.Calls()[before:], time.Since(began), len(b.Cloud.Dump().NetworkEndpointGroups))...)
	return nil
}

// restingFigures sets the searches for healthy nodes apart, since they have a limit of their own.
func restingFigures(log []fake.Call, window time.Duration, groups int) []figure {
	var drift, health, writes float64
	listed := map[string]bool{}
	for _, call := range log {
		switch {
		case call.Kind == fake.Write:
			writes++
		case strings.HasSuffix(call.Method, ".getHealth"):
			health++
		default:
			drift++
		}
		if call.Method == listMembersMethod {
			listed[call.Resource] = true
		}
	}
	return []figure{
		{"drift reads a minute", calls, drift / window.Minutes(), driftReadsPerMinute},
		{"health reads a minute", calls, health / window.Minutes(), noTarget},
		{"writes", calls, writes, 0},
		{"time to read every group", minutes, window.Minutes() * float64(groups) / float64(len(listed)), noTarget},
	}
}
