package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const cut = "Cut"

func trafficReadings() []reading {
	inside := func(r reading) reading {
		r.balancesNode = true
		return r
	}
	return []reading{
		ask("idle-pool-health", "Not healthy", (*trial).idlePoolHealth),
		ask("traffic-after-set-target", "At once", (*trial).trafficAfterSetTarget),
		ask("connection-after-set-target", kept, func(t *trial) string {
			b := t.externalBalancer()
			return t.fateOf(b, action(b.rule, "setTarget", compute.TargetReference{Target: t.poolOf(b.node)}))
		}),
		ask("connection-after-rule-deletion", cut, func(t *trial) string {
			b := t.externalBalancer()
			return t.fateOf(b, deletion(b.rule))
		}),
		ask("connection-after-firewall-deletion", cut, func(t *trial) string {
			b := t.externalBalancer()
			return t.fateOf(b, deletion(b.firewall))
		}),
		ask("connection-after-pool-removal", cut, func(t *trial) string {
			b := t.externalBalancer()
			t.do(action(b.target, "addInstance", members(t.site.nodes[1].vm)))
			return t.fateOf(b, action(b.target, "removeInstance", members(b.node.vm)))
		}),
		inside(ask("connection-after-group-detachment", cut, func(t *trial) string {
			b := t.internalBalancer()
			return t.fateOf(b, t.patchBackend(b.target, compute.BackendService{ForceSendFields: []string{"Backends"}}))
		})),
		inside(ask("connection-while-draining", "Kept, then cut", func(t *trial) string {
			b := t.internalBalancer()
			if t.during(t.drain(b), func() string { return t.watch(b.conn, 0) }) == cut {
				return "Cut at once"
			}
			return either(t.watch(b.conn, t.opts.Settle) == cut, "Kept, then cut", kept)
		})),
		inside(ask("member-while-draining", "Not listed", func(t *trial) string {
			b := t.internalBalancer()
			return t.during(t.drain(b), func() string {
				listed, err := groupMembers(t.ctx, t.cloud, b.group)
				t.fail(err)
				return either(len(listed) > 0, "Listed", "Not listed")
			})
		})),
		inside(ask("write-while-draining", notReady, func(t *trial) string {
			b := t.internalBalancer()
			ports := compute.InstanceGroupsSetNamedPortsRequest{NamedPorts: []*compute.NamedPort{{Name: "a", Port: 1}}}
			return t.tryDuring(t.drain(b), action(b.group, "setNamedPorts", ports)).withStatus()
		})),
	}
}

// A balancer sends to one node, and has an open connection to it.
type balancer struct {
	node                          node
	rule, target, group, firewall string
	at                            netip.AddrPort
	conn                          *connection
}

func (t *trial) externalBalancer() balancer {
	b := balancer{node: t.site.nodes[0]}
	b.target = t.poolOf(b.node)
	b.rule = t.do(t.poolRule(b.target, "", echoPort))
	return t.open(b)
}

func (t *trial) internalBalancer() balancer {
	b := balancer{node: t.site.nodes[0], group: t.group()}
	t.do(action(b.group, "addInstances", members(b.node.vm)))
	b.target = t.backend(compute.BackendService{ConnectionDraining: t.draining()}, b.group)
	b.rule = t.do(t.internalRule(b.target, "", echoPort))
	return t.open(b)
}

func (t *trial) drainingTimeout() time.Duration {
	return max(2*t.opts.Settle, 2*time.Second).Truncate(time.Second)
}

func (t *trial) draining() *compute.ConnectionDraining {
	return &compute.ConnectionDraining{DrainingTimeoutSec: int64(t.drainingTimeout() / time.Second)}
}

// open admits clients to a balancer's IP, and waits until one is answered.
func (t *trial) open(b balancer) balancer {
	b.at = netip.AddrPortFrom(t.ipOf(b.rule), echoPort)
	b.firewall = t.do(t.firewall(compute.Firewall{
		SourceRanges: []string{"0.0.0.0/0"}, DestinationRanges: []string{b.at.Addr().String()}, TargetTags: t.site.tags,
	}))
	if t.err != nil {
		return b
	}
	t.fail(until(t.ctx, t.pause(), func() (err error) {
		b.conn, err = connect(t.ctx, v1.ProtocolTCP, b.at)
		return err
	}))
	if b.conn != nil {
		t.conns = append(t.conns, b.conn)
	}
	return b
}

// drain takes the node out of its instance group.
func (t *trial) drain(b balancer) *compute.Operation {
	return t.startDraining(action(b.group, "removeInstances", members(b.node.vm)))
}

// startDraining sends a removal, and returns a quarter of the way into the draining.
func (t *trial) startDraining(removal write) *compute.Operation {
	op := t.start(removal)
	t.fail(sleep.OrErr(t.ctx, t.drainingTimeout()/4))
	return op
}

// fateOf says what a write does to a balancer's open connection.
func (t *trial) fateOf(b balancer, w write) string {
	if t.watch(b.conn, 0) == cut {
		t.fail(errors.New("the connection broke before the write"))
	}
	t.do(w)
	return t.watch(b.conn, t.opts.Settle)
}

// watch says whether a connection goes on being answered for a while.
func (t *trial) watch(conn *connection, while time.Duration) string {
	for deadline := time.Now().Add(while); t.err == nil; t.fail(sleep.OrErr(t.ctx, t.pause())) {
		last := !time.Now().Before(deadline)
		if _, err := conn.ask(t.ctx); err != nil {
			return cut
		}
		if last {
			break
		}
	}
	return kept
}

// trafficAfterSetTarget measures what --cloud-settle-time must outlast.
func (t *trial) trafficAfterSetTarget() string {
	b, next := t.externalBalancer(), t.site.nodes[1]
	t.do(action(b.rule, "setTarget", compute.TargetReference{Target: t.poolOf(next)}))
	done, late := time.Now(), time.Time{}
	// Go on until the new pool has had every connection for as long as the controller would wait.
	for since := done; t.err == nil && time.Since(since) < t.opts.Settle; t.fail(sleep.OrErr(t.ctx, t.pause())) {
		began := time.Now()
		conn, err := connect(t.ctx, v1.ProtocolTCP, b.at)
		if err == nil {
			_ = conn.Close()
		}
		if err != nil || !next.is(conn.answerer) {
			since, late = time.Now(), began
		}
	}
	if late.IsZero() {
		return "At once"
	}
	return fmt.Sprintf("After %.1f s", late.Sub(done).Seconds())
}

func (t *trial) idlePoolHealth() string {
	n := t.site.nodes[0]
	t.do(t.firewall(compute.Firewall{
		SourceRanges: []string{"35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"},
		TargetTags:   t.site.tags, Allowed: allowTCP(strconv.Itoa(kubeProxyPort)),
	}))
	pool := t.do(t.pool(compute.TargetPool{
		Instances: []string{linkBase + n.vm}, HealthChecks: []string{t.do(t.legacyCheck())},
	}))
	isHealthy := func() bool {
		health, err := call[compute.TargetPoolInstanceHealth](t.ctx, t.cloud, http.MethodPost, pool+"/getHealth",
			compute.InstanceReference{Instance: linkBase + n.vm})
		t.fail(err)
		return slices.ContainsFunc(health.HealthStatus, func(s *compute.HealthStatus) bool {
			return s.HealthState == "HEALTHY"
		})
	}
	t.fail(sleep.OrErr(t.ctx, t.opts.Settle))
	if isHealthy() {
		return "Healthy"
	}
	// The answer counts only if a rule is all that the node lacks.
	t.do(t.poolRule(pool, "", echoPort))
	t.fail(until(t.ctx, t.pause(), func() error {
		if t.err == nil && !isHealthy() {
			return errors.New("kube-proxy fails its health check even behind a rule")
		}
		return nil
	}))
	return "Not healthy"
}
