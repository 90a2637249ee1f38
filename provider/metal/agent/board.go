package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	// kubeProxyMemory outlasts kube-proxy's sync period, so that the cause stays in view.
	kubeProxyMemory = time.Minute
	// lostStateMemory keeps a bad state file in view, though it is replaced at once.
	lostStateMemory = 10 * time.Minute
)

// A topic has at most one complaint at a time.
type topic string

const (
	topicConfig    topic = "configuration"
	topicNetwork   topic = "network"
	topicTraffic   topic = "IPVS"
	topicVRRP      topic = "VRRP"
	topicServices  topic = "Services"
	topicAPI       topic = "API server"
	topicPlaneAPI  topic = "control plane API"
	topicKubeProxy topic = "kube-proxy"
	topicSync      topic = "connection sync"
	topicCA        topic = "control plane CA"
	topicEndpoints topic = "control plane endpoints"
	topicLease     topic = "status Lease"
	topicNodes     topic = "Nodes"
	topicPeers     topic = "other directors"
	topicDaemonSet topic = "DaemonSet"
	topicLostState topic = "lost state"
	topicSaving    topic = "saving state"
	topicUnicast   topic = "unicast"
	topicRouterID  topic = "router ID"
	topicHandover  topic = "handover"
	topicTakenBack topic = "handover undone"
	topicBackends  topic = "back ends"
)

type complaint struct {
	text string
	// unready says that the node is not serving as it should.
	unready bool
}

// board is what the agent has observed. It logs each change once, and is safe
// for concurrent use.
type board struct {
	logger  klog.Logger
	metrics *instruments

	mu            sync.Mutex
	status        record.Director
	complaints    map[topic]complaint
	kubeProxySeen time.Time
	lastTraffic   time.Time
	lostStateErr  error
	lostStateAt   time.Time
}

func newBoard(logger klog.Logger, node string) *board {
	starting := complaint{text: "not looked at yet", unready: true}
	return &board{
		logger: logger, metrics: newInstruments(), status: record.Director{Node: node}, lastTraffic: time.Now(),
		complaints: map[topic]complaint{topicTraffic: starting, topicVRRP: starting},
	}
}

// problem sets, or with nil clears, a complaint that makes the agent unready.
func (b *board) problem(about topic, err error) { b.complain(about, err, true) }

// note is problem for something that the agent serves in spite of.
func (b *board) note(about topic, err error) { b.complain(about, err, false) }

func (b *board) complain(about topic, err error, unready bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if about == topicNetwork {
		b.lastTraffic = time.Now() // The traffic loop reports on it in every pass.
	}
	old, had := b.complaints[about]
	switch {
	case err == nil && had:
		delete(b.complaints, about)
		b.logger.Info("In order", "topic", about)
	case err != nil && err.Error() != old.text:
		b.complaints[about] = complaint{text: err.Error(), unready: unready}
		b.logger.Error(err, "Not in order", "topic", about)
	}
}

// lostState notes a state file that could not be read. The agent starts without it.
func (b *board) lostState(err error) {
	if err == nil {
		return
	}
	b.mu.Lock()
	b.lostStateErr, b.lostStateAt = errors.Join(b.lostStateErr, fmt.Errorf("going on without a file: %w", err)), time.Now()
	err = b.lostStateErr
	b.mu.Unlock()
	b.note(topicLostState, err)
}

// edit changes the status. It must replace slices, not change them in place.
func (b *board) edit(change func(*record.Director)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.status)
}

func (b *board) instances() []vrrp.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status.Instances
}

func (b *board) applied(kind string, verb loadbalancer.Verb, interrupts bool, step fmt.Stringer) {
	b.logger.Info("Applied a step", "step", step.String())
	b.metrics.steps.WithLabelValues(kind, string(verb), strconv.FormatBool(interrupts)).Inc()
}

func (b *board) observedTraffic(report ipvs.Report) {
	b.lostState(report.Unreadable)
	b.metrics.draining.Set(float64(len(report.Draining)))
	if len(report.Vanished) > 0 {
		b.metrics.restored.Add(float64(len(report.Vanished)))
		b.logger.Info("Something else deleted our virtual servers", "count", len(report.Vanished), "first", report.Vanished[0].String())
	}
	b.mu.Lock()
	b.status.Draining = report.Draining
	if report.KubeProxyIPVS {
		b.kubeProxySeen = time.Now()
	}
	recently := time.Since(b.kubeProxySeen) < kubeProxyMemory
	b.mu.Unlock()

	b.problem(topicKubeProxy, errorIf(recently, "in its IPVS mode it deletes our virtual servers: add the pools and VIPs to its ipvs.excludeCIDRs"))
	b.note(topicSync, errorIf(report.ForeignSync, "another program's IPVS sync daemon is running, so connections may not survive a failover"))
}

func errorIf(condition bool, text string) error {
	if condition {
		return errors.New(text)
	}
	return nil
}

func (b *board) observedVRRP(report vrrp.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := map[string]vrrp.State{}
	for _, instance := range b.status.Instances {
		before[instance.Name] = instance.State
	}
	for _, instance := range report.Instances {
		if old, known := before[instance.Name]; known && old != instance.State {
			b.logger.Info("VRRP state changed", "instance", instance.Name, "from", old, "to", instance.State)
			b.metrics.transitions.WithLabelValues(instance.Name, string(instance.State)).Inc()
		}
		b.metrics.master.WithLabelValues(instance.Name).Set(oneIf(instance.State == vrrp.Master))
		delete(before, instance.Name)
	}
	for name := range before {
		b.metrics.master.DeleteLabelValues(name)
	}
	b.status.Instances, b.status.Maintenance = report.Instances, report.Maintenance
}

func (b *board) probed(server, backend netip.AddrPort, result probe.Result) {
	b.logger.Info("API server changed state", "backend", backend, "state", result.State, "cause", result.Cause)
	b.metrics.backends.WithLabelValues(server.String(), backend.String()).Set(oneIf(result.State == probe.Ready))
}

func (b *board) forgetBackend(server, backend netip.AddrPort, about topic) {
	b.metrics.backends.DeleteLabelValues(server.String(), backend.String())
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.complaints, about)
}

// snapshot returns the status with every complaint, and whether the node is ready.
func (b *board) snapshot() (status record.Director, ready bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.lostStateAt) > lostStateMemory {
		delete(b.complaints, topicLostState)
	}
	status, ready = b.status, true
	for _, about := range slices.Sorted(maps.Keys(b.complaints)) {
		for line := range strings.SplitSeq(b.complaints[about].text, "\n") {
			status.Problems = append(status.Problems, fmt.Sprintf("%s: %s", about, line))
		}
		ready = ready && !b.complaints[about].unready
	}
	return status, ready
}

func (b *board) sinceLastPass() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Since(b.lastTraffic)
}
