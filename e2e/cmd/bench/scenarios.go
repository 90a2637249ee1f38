package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	smallServices, smallNodes = 100, 50
	largeServices, largeNodes = 1000, 1000
	foreignResources          = 10000

	// The targets of a restart in the large cluster.
	largeSeconds, largeReads, largeMebibytes = 15, 80, 300

	// The size and the targets of the largest restart.
	hugeServices, hugeSeconds, hugeMebibytes = 5000, 30, 500

	// soonerDrift only shortens the wait for a pass.
	soonerDrift = "--drift-interval=20s"
)

// small measures creation, a restart and a new node.
func (b *bench) small(ctx context.Context) error {
	size := fmt.Sprintf(", %d x %d", smallServices, smallNodes)
	creation, err := b.timeCreation(ctx)
	if err != nil {
		return err
	}
	b.results.add("Create all"+size, creation.figures(6, 350, 402)...)

	b.progress.Print("Restarting")
	restart, err := b.timeStart(ctx)
	if err != nil {
		return err
	}
	b.results.add("Restart"+size, restart.figures(3, 20, 0)...)

	b.progress.Print("Adding a node")
	node, err := b.timeNewNode(ctx)
	if err != nil {
		return err
	}
	b.results.add("New node"+size, node.figures(2, 120, 100)...)
	return nil
}

// timeCreation measures a first start, which finds the Services without load balancers.
func (b *bench) timeCreation(ctx context.Context) (cost, error) {
	b.progress.Printf("Creating %d load balancers", smallServices)
	for ; b.services < smallServices; b.services++ {
		if _, err := b.createService(ctx, serviceName(b.services)); err != nil {
			return cost{}, err
		}
	}
	return b.timeStart(ctx)
}

// timeNewNode adds a node, and measures until it is in every pool.
func (b *bench) timeNewNode(ctx context.Context) (cost, error) {
	var lastChange atomic.Pointer[time.Time]
	b.Cloud.OnChange(func(fake.Call) { lastChange.Store(new(time.Now())) })
	defer b.Cloud.OnChange(nil)
	began := time.Now()
	lastChange.Store(&began)
	if err := b.AddNode(ctx, smallNodes); err != nil {
		return cost{}, err
	}
	// A dump is costly, so it waits until there have been enough writes.
	err := b.controller.AwaitCount(ctx, manager.Series{Name: "holdfast_plan_steps_total"}, b.services)
	if err != nil {
		return cost{}, err
	}
	err = b.controller.Await(ctx, func() error {
		for _, pool := range b.Cloud.Dump().TargetPools {
			if len(pool.Instances) != smallNodes+1 {
				return fmt.Errorf("the pool %s has %d members", pool.Name, len(pool.Instances))
			}
		}
		return nil
	})
	if err != nil {
		return cost{}, err
	}
	return b.measureCost(ctx, began, lastChange.Load().Sub(began))
}

// large measures how a restart grows with the Services, and whether a new one waits for it.
func (b *bench) large(ctx context.Context) error {
	few, err := b.timeRestartWith(ctx, smallServices)
	if err != nil {
		return err
	}
	b.results.add(fmt.Sprintf("Restart, %d x %d", smallServices, largeNodes),
		figure{"time", seconds, few.took.Seconds(), noTarget}, figure{"peak memory", mebibytes, few.peak, noTarget})
	many, err := b.timeRestartWith(ctx, largeServices)
	if err != nil {
		return err
	}
	b.addLargeRestart(fmt.Sprintf("Restart, %d x %d", largeServices, largeNodes), many)
	const dataGrowth = largeServices / smallServices
	b.results.add(fmt.Sprintf("Growth from %d to %d Services", smallServices, largeServices),
		figure{"time", times, many.took.Seconds() / few.took.Seconds(), dataGrowth}, figure{
			"peak memory", times, many.peak / few.peak, dataGrowth,
		})

	b.progress.Print("Creating a Service at rest, and another during a restart")
	atRest, err := b.timeNewService(ctx)
	if err != nil {
		return err
	}
	listing, old := b.nextListing(), b.services
	if err := b.launch(ctx); err != nil {
		return err
	}
	return b.overtake(ctx, "New Service during a restart", atRest, listing, manager.Ensured(), old)
}

// drift measures a drift pass, and whether a new Service waits for one.
func (b *bench) drift(ctx context.Context) error {
	restart, err := b.timeRestartWith(ctx, largeServices, soonerDrift)
	if err != nil {
		return err
	}
	b.progress.Print("Waiting for a drift pass")
	// A slow restart may have overlapped a pass, which must end before one can be measured alone.
	if err := b.controller.AwaitCount(ctx, manager.DriftPasses(), 1); err != nil {
		return err
	}
	since, listing := time.Now(), b.nextListing()
	passes, err := b.controller.Count(ctx, manager.DriftPasses())
	if err != nil {
		return err
	}
	b.progress.Print("Waiting for the next, to measure it")
	began, err := listing(ctx)
	if err != nil {
		return err
	}
	if err := b.controller.AwaitCount(ctx, manager.DriftPasses(), passes+1); err != nil {
		return err
	}
	pass, err := b.measureCost(ctx, since, time.Since(began))
	if err != nil {
		return err
	}
	b.results.add(fmt.Sprintf("Drift pass, %d x %d", largeServices, largeNodes),
		append(pass.figures(noTarget, float64(restart.reads), 0), figure{
			"peak memory", mebibytes, pass.peak, largeMebibytes,
		})...)

	b.progress.Print("Creating a Service at rest, and another during the next pass")
	atRest, err := b.timeNewService(ctx)
	if err != nil {
		return err
	}
	return b.overtake(ctx, "New Service during a drift pass", atRest, b.nextListing(), manager.DriftPasses(), passes+2)
}

// foreign measures a restart in a project that others use too.
func (b *bench) foreign(ctx context.Context) error {
	b.progress.Printf("Adding %d resources of others", foreignResources)
	if err := b.Cloud.Load(foreignState(foreignResources)); err != nil {
		return fmt.Errorf("load the foreign resources: %w", err)
	}
	restart, err := b.timeRestartWith(ctx, largeServices)
	if err != nil {
		return err
	}
	b.addLargeRestart(fmt.Sprintf("Restart with %d foreign resources", foreignResources), restart)
	return nil
}

// huge measures a restart with the most Services.
func (b *bench) huge(ctx context.Context) error {
	restart, err := b.timeRestartWith(ctx, hugeServices)
	if err != nil {
		return err
	}
	peak := figure{"peak memory", mebibytes, restart.peak, hugeMebibytes}
	b.results.add(fmt.Sprintf("Restart, %d x %d", hugeServices, largeNodes),
		append(restart.figures(hugeSeconds, noTarget, 0), peak)...)
	return nil
}

func (b *bench) addLargeRestart(scenario string, restart cost) {
	b.results.add(scenario, append(restart.figures(largeSeconds, largeReads, 0), figure{
		"peak memory", mebibytes, restart.peak, largeMebibytes,
	})...)
}

func (b *bench) timeRestartWith(ctx context.Context, services int, flags ...string) (cost, error) {
	if err := b.seed(ctx, services); err != nil {
		return cost{}, err
	}
	b.progress.Printf("Restarting with %d Services", b.services)
	return b.timeStart(ctx, flags...)
}

// overtake creates a Service as a pass begins to list the project. The pass
// ends when a series reaches a value. A Service that waited for it would take
// the rest of the pass, and then as long as it does at rest.
func (b *bench) overtake(
	ctx context.Context, scenario string, atRest time.Duration,
	listing func(context.Context) (time.Time, error), series manager.Series, end int,
) error {
	began, err := listing(ctx)
	if err != nil {
		return err
	}
	var pass, during time.Duration
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := b.controller.AwaitCount(ctx, series, end)
		pass = time.Since(began)
		return err
	})
	group.Go(func() (err error) {
		during, err = b.timeNewService(ctx)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	b.results.add(scenario,
		figure{"time", seconds, during.Seconds(), (pass + atRest).Seconds()},
		figure{"time at rest", seconds, atRest.Seconds(), noTarget},
		figure{"rest of the pass", seconds, pass.Seconds(), noTarget})
	return nil
}
