package conformance

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/prober"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// probeRounds is how many probes each flow sends before a change, and after it.
	probeRounds = 5
	logLines    = 100
)

// checkController runs the restarts, which need the controller to themselves, and then all other stories at once.
func (s *Suite) checkController(ctx context.Context) (results []result, err error) {
	chosen := slices.DeleteFunc(stories(), func(st story) bool { return !s.opts.Only.MatchString(st.name) })
	restarts := s.opts.Only.MatchString(restartStory)
	if len(chosen) == 0 && !restarts || ctx.Err() != nil {
		return nil, nil
	}
	_, err = s.client.CoreV1().ConfigMaps(s.opts.Prefix).Create(ctx, &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "ingress-uid"}, Data: map[string]string{"uid": s.opts.Prefix},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("store the controller's cluster ID: %w", err)
	}
	c, err := s.newController()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	if restarts {
		c.hiddenNode.Store(&s.site.nodes[1].name)
	}
	if err := c.start(ctx); err != nil {
		return nil, err
	}
	if restarts {
		results = c.checkRestarts(ctx)
	}
	told := make([][]result, len(chosen))
	var telling sync.WaitGroup
	for i, st := range chosen {
		telling.Go(func() { told[i] = c.tell(ctx, st) })
	}
	telling.Wait()
	results = append(results, slices.Concat(told...)...)
	if report := (Report{edits: results}); report.Differs() || !report.Complete() {
		s.opts.Progress.Printf("The end of the controller's log, which is not redacted:\n%s",
			process.Tail(c.process.Output(), logLines))
	}
	return results, nil
}

func (e edit) result(story string) result {
	return result{name: story + ": " + e.name, expected: either(e.stops, "Stops, then flows", "Flows")}
}

// tell runs a story's edits, until one has no answer.
func (c *controller) tell(ctx context.Context, st story) (results []result) {
	if st.internal && !c.opts.Internal {
		for _, e := range st.edits {
			results = append(results, c.announce(e.result(st.name).skip(needsInternal)))
		}
		return results
	}
	s, err := st.begin(ctx, c, st.name)
	for _, e := range st.edits {
		res := e.result(st.name)
		if err == nil {
			res, err = s.check(ctx, e, res)
		}
		if err != nil {
			res = res.fail(ctx, err)
		}
		results = append(results, c.announce(res))
	}
	return results
}

// check makes an edit under traffic to the port that it keeps.
func (s *subject) check(ctx context.Context, e edit, res result) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	if e.whyNot != nil {
		if why, err := e.whyNot(ctx, s); why != "" || err != nil {
			return res.skip(why), err
		}
	}
	before, err := s.awaitServed(ctx)
	if err != nil {
		return res, err
	}
	var after netip.Addr
	traffic, err := underTraffic(ctx, []netip.Addr{before}, func() (err error) {
		after, err = s.carryOut(ctx, e)
		return err
	})
	if err != nil {
		return res, err
	}
	res = res.withTraffic(traffic)
	if after != before {
		res.observed += ", on another IP"
	}
	return res.judge((e.stops || traffic.Failed() == 0) && (e.moves || after == before)), nil
}

// carryOut returns the Service's IP once an edit is over, and whatever it made idle has been removed.
func (s *subject) carryOut(ctx context.Context, e edit) (netip.Addr, error) {
	if err := e.apply(ctx, s); err != nil {
		return netip.Addr{}, err
	}
	err := s.await(ctx, func() error {
		live, err := s.snapshot(ctx)
		if err == nil && !e.done(live) {
			_, why := controlplane.ServedIP(live.service)
			return errors.Join(errors.New("the cloud does not show the edit"), why)
		}
		return err
	})
	if err == nil {
		_, err = s.awaitServed(ctx)
	}
	if err == nil {
		// Once for the controller to wait, and once for a removal to reach the traffic.
		err = sleep.OrErr(ctx, 2*s.opts.Settle)
	}
	if err != nil {
		return netip.Addr{}, err
	}
	return s.awaitServed(ctx)
}

// underTraffic probes the kept port of each IP before, during and after a change.
func underTraffic(ctx context.Context, ips []netip.Addr, change func() error) (prober.Report, error) {
	var targets []prober.Target
	for _, ip := range ips {
		targets = append(targets, prober.Target{Protocol: v1.ProtocolTCP, Address: netip.AddrPortFrom(ip, keptPort)})
	}
	traffic := prober.Start(ctx, targets...)
	err := traffic.AwaitRounds(ctx, probeRounds)
	if failures := traffic.Report().Failures; err == nil && len(failures) > 0 {
		err = fmt.Errorf("traffic failed before the change: %w", failures[0])
	}
	if err == nil {
		err = change()
	}
	if err == nil {
		err = traffic.AwaitRounds(ctx, probeRounds)
	}
	return traffic.Stop(), err
}

func (r result) withTraffic(traffic prober.Report) result {
	r.observed = fmt.Sprintf("%d of %d probes failed; the slowest took %.1f s",
		traffic.Failed(), traffic.Sent, traffic.Slowest.Seconds())
	if traffic.Failed() > 0 {
		r.detail = fmt.Sprintf("%d on open connections, %d on new ones. The first: %v",
			traffic.Cut, traffic.Unanswered, traffic.Failures[0])
	}
	return r
}
