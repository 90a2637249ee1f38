package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// parallelReadings keeps within a small project's quota of addresses.
	parallelReadings = 3
	// attemptsPerReading covers a passing failure, and an operation that was too quick to overlap.
	attemptsPerReading = 3
)

// A reading is a row of the table in docs/reference/fake.md, which says what its question is.
type reading struct {
	id string
	// fake is the fake's answer.
	fake string
	// check finds the target's answer. If it is nil, whyNot says why.
	check  func(*trial) string
	whyNot string
	// balancesNode says that the check sends traffic through an internal balancer, which only one can at a time.
	balancesNode bool
	// ipv6AccessType is that of the subnetwork that the check needs, if it needs one with IPv6.
	ipv6AccessType string
}

func ask(id, fake string, check func(*trial) string) reading {
	return reading{id: id, fake: fake, check: check}
}

func readings() []reading {
	return slices.Concat(addressReadings(), ruleReadings(), memberReadings(), referenceReadings(),
		operationReadings(), routeReadings(), fieldReadings(), limitReadings(), endpointReadings(),
		serviceReadings(), ipv6Readings(), trafficReadings(), endpointTrafficReadings())
}

func (s *Suite) checkReadings(ctx context.Context) []result {
	chosen := slices.DeleteFunc(readings(), func(r reading) bool { return !s.opts.Only.MatchString(r.id) })
	results := make([]result, len(chosen))
	var nodeIsBalanced sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelReadings)
	for i, r := range chosen {
		group.Go(func() error {
			if r.balancesNode {
				nodeIsBalanced.Lock()
				defer nodeIsBalanced.Unlock()
			}
			results[i] = s.announce(s.checkReading(ctx, r, fmt.Sprintf("%s-r%d", s.opts.Prefix, i)))
			return nil
		})
	}
	_ = group.Wait() // The results have the failures.
	return results
}

func (s *Suite) checkReading(ctx context.Context, r reading, stem string) result {
	res := result{name: r.id, expected: r.fake}
	switch {
	case r.check == nil:
		return res.skip(r.whyNot)
	case r.balancesNode && !s.opts.Internal:
		return res.skip(needsInternal)
	}
	var subnetwork string
	if r.ipv6AccessType != "" {
		var err error
		subnetwork, err = s.findIPv6Subnetwork(ctx, r.ipv6AccessType)
		if err != nil {
			return res.fail(ctx, err)
		}
		if subnetwork == "" {
			return res.skip("It needs a subnetwork with " + r.ipv6AccessType + " IPv6 in the nodes' network and region")
		}
	}
	var t *trial
	for attempt := range attemptsPerReading {
		if ctx.Err() != nil {
			return res.skip(interrupted)
		}
		t = &trial{Suite: s, stem: fmt.Sprintf("%s-%c", stem, 'a'+attempt), ipv6Subnetwork: subnetwork}
		res.observed = t.attempt(ctx, r)
		// Free the quota for the next. The last cleanup gets whatever this one misses.
		_ = s.sweep(ctx, func(name string) bool { return namedAfter(name, t.stem) })
		if t.err == nil {
			res.detail = t.detail
			return res.judge(res.observed == r.fake)
		}
	}
	return res.fail(ctx, t.err)
}

func (t *trial) attempt(ctx context.Context, r reading) string {
	ctx, cancel := context.WithTimeout(ctx, t.opts.Timeout)
	defer cancel()
	t.ctx = ctx
	answer := r.check(t)
	// A check may have taken the end of its context for a cut connection.
	t.fail(context.Cause(ctx))
	for _, conn := range t.conns {
		_ = conn.Close()
	}
	return answer
}
