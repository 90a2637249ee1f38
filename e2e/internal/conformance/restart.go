package conformance

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
)

const restartStory = "restart"

// checkRestarts begins with a process from which one node is hidden, and ends with one that sees all.
func (c *controller) checkRestarts(ctx context.Context) (results []result) {
	subjects, err := c.serveEachShape(ctx)
	record := func(res result, check func(result) (result, error)) {
		if err == nil {
			res, err = check(res)
		}
		if err != nil {
			res = res.fail(ctx, err)
		}
		results = append(results, c.announce(res))
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		res := result{name: fmt.Sprintf("%s: %s", restartStory, signal), expected: "Flows, with no write"}
		record(res, func(res result) (result, error) { return c.checkRestart(ctx, subjects, signal, res) })
	}
	grow := c.addNodeAndTag()
	record(grow.result(restartStory), func(res result) (result, error) { return subjects[0].check(ctx, grow, res) })
	return results
}

// serveEachShape serves a Service of each shape. The first is on a target pool.
func (c *controller) serveEachShape(ctx context.Context) ([]*subject, error) {
	local := policy(v1.ServiceExternalTrafficPolicyLocal)
	shapes := []story{
		{name: restartStory, begin: with()},
		{name: restartStory + "-moved", begin: movedToGroups},
		{name: restartStory + "-groups", begin: with(onGroups(), local)},
	}
	if c.opts.Internal {
		shapes = append(shapes,
			story{name: restartStory + "-internal", begin: with(internal())},
			story{name: restartStory + "-groups-internal", begin: with(internal(), onGroups())})
	}
	subjects := make([]*subject, len(shapes))
	var group errgroup.Group
	for i, shape := range shapes {
		group.Go(func() (err error) {
			subjects[i], err = shape.begin(ctx, c, shape.name)
			return err
		})
	}
	return subjects, group.Wait()
}

func (c *controller) checkRestart(
	ctx context.Context, subjects []*subject, signal os.Signal, res result,
) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	before, err := servedIPs(ctx, subjects)
	if err != nil {
		return res, err
	}
	writesBefore, _ := c.guard.tally()
	traffic, err := underTraffic(ctx, before, func() error {
		if err := c.restart(ctx, signal); err != nil {
			return err
		}
		if err := c.process.AwaitCount(ctx, manager.InSync(), len(subjects)); err != nil {
			return err
		}
		return c.process.AwaitCount(ctx, manager.DriftPasses(), 1)
	})
	if err != nil {
		return res, err
	}
	writes, _ := c.guard.tally()
	after, err := servedIPs(ctx, subjects)
	res = res.withTraffic(traffic)
	res.observed += fmt.Sprintf("; %d cloud writes", writes-writesBefore)
	return res.judge(traffic.Failed() == 0 && writes == writesBefore && slices.Equal(before, after)), err
}

func servedIPs(ctx context.Context, subjects []*subject) (ips []netip.Addr, err error) {
	ips = make([]netip.Addr, len(subjects))
	for i := 0; err == nil && i < len(ips); i++ {
		ips[i], err = subjects[i].awaitServed(ctx)
	}
	return ips, err
}

// addNodeAndTag changes what the controller is told, since the Nodes and their VMs are not the suite's to change.
func (c *controller) addNodeAndTag() edit {
	return edit{
		row: rowInPlace, name: "a further node and node tag",
		apply: func(ctx context.Context, _ *subject) error {
			c.hiddenNode.Store(nil)
			c.extraTags = []string{c.opts.Prefix}
			return c.restart(ctx, syscall.SIGTERM)
		},
		done: func(live snapshot) bool {
			return slices.Contains(live.firewall.TargetTags, c.opts.Prefix) &&
				slices.Contains(live.target.Instances, linkBase+c.site.nodes[1].vm)
		},
	}
}
