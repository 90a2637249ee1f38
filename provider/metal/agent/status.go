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

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	// kubeProxyProblemTTL is longer than kube-proxy's sync period, so that the problem does not flap.
	kubeProxyProblemTTL = time.Minute
	// lostStateProblemTTL is how long an unreadable state file is reported. The file itself is replaced at once.
	lostStateProblemTTL = 10 * time.Minute
)

// A component is a part of the agent that reports problems. It has at most one at a time.
type component string

const (
	componentConfig          component = "configuration"
	componentNetwork         component = "network"
	componentTraffic         component = "data plane"
	componentVRRP            component = "VRRP"
	componentServices        component = "Services"
	componentAPI             component = "API server"
	componentControlPlaneAPI component = "control plane API"
	componentKubeProxy       component = "kube-proxy"
	componentSync            component = "connection sync"
	componentCA              component = "control plane CA"
	componentEndpoints       component = "control plane endpoints"
	componentLease           component = "status Lease"
	componentNodes           component = "Nodes"
	componentPeers           component = "other directors"
	componentDaemonSet       component = "DaemonSet"
	componentLostState       component = "lost state"
	componentSaving          component = "saving state"
	componentUnicast         component = "unicast"
	componentRouterID        component = "router ID"
	componentHandover        component = "handover"
	componentTakenBack       component = "handover undone"
	componentBackends        component = "back ends"
	componentLimitation      component = "nftables"
	componentForwarding      component = "forwarding"
	componentNeighbours      component = "saving nodes"
	componentReplication     component = "replication"
	componentCopies          component = "copies of connections"
	componentCatchUp         component = "catching up"
	componentSegments        component = "segments"
	componentRouting         component = "routing"
	componentPools           component = "pools"
	componentRebalance       component = "rebalance"
	componentBGP             component = "BGP"
	componentSessions        component = "BGP sessions"
	componentBGPChange       component = "BGP change"
)

type problem struct {
	text string
	// unready says that the node is not serving as it should.
	unready bool
}

// agentStatus holds what the agent has observed, and its problems. It
// logs each change once, and is safe for concurrent use.
type agentStatus struct {
	logger  klog.Logger
	metrics *agentMetrics

	mu            sync.Mutex
	director      record.Director
	problems      map[component]problem
	kubeProxySeen time.Time
	lastTraffic   time.Time
	lostStateErr  error
	lostStateAt   time.Time
}

func newAgentStatus(logger klog.Logger, node string) *agentStatus {
	starting := problem{text: "not looked at yet", unready: true}
	return &agentStatus{
		logger: logger, metrics: newAgentMetrics(), lastTraffic: time.Now(),
		director: record.Director{Node: node, RecordVersion: record.Version2},
		problems: map[component]problem{componentTraffic: starting, componentVRRP: starting},
	}
}

// setProblem sets a component's problem, which makes the agent unready. A nil error clears it.
func (s *agentStatus) setProblem(comp component, err error) { s.set(comp, err, true) }

// setWarning is like setProblem, but the agent stays ready.
func (s *agentStatus) setWarning(comp component, err error) { s.set(comp, err, false) }

func (s *agentStatus) set(comp component, err error, unready bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if comp == componentNetwork {
		s.lastTraffic = time.Now() // The traffic loop reports on it in every pass.
	}
	old, had := s.problems[comp]
	switch {
	case err == nil && had:
		delete(s.problems, comp)
		s.logger.Info("In order", "topic", comp)
	case err != nil && err.Error() != old.text:
		s.problems[comp] = problem{text: err.Error(), unready: unready}
		s.logger.Error(err, "Not in order", "topic", comp)
	}
}

// lostState notes a state file that could not be read. The agent starts without it.
func (s *agentStatus) lostState(err error) {
	if err == nil {
		return
	}
	s.mu.Lock()
	s.lostStateErr = errors.Join(s.lostStateErr, fmt.Errorf("going on without a file: %w", err))
	s.lostStateAt = time.Now()
	err = s.lostStateErr
	s.mu.Unlock()
	s.setWarning(componentLostState, err)
}

// edit changes the status. It must replace slices, not change them in place.
func (s *agentStatus) edit(change func(*record.Director)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.director)
}

func (s *agentStatus) instances() []vrrp.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.director.Instances
}

func (s *agentStatus) applied(step stepSummary) {
	s.logger.Info("Applied a step", "step", step.text)
	s.metrics.steps.WithLabelValues(step.kind, string(step.verb), strconv.FormatBool(step.interrupts)).Inc()
}

func (s *agentStatus) observedTraffic(report dataplane.Report) {
	s.metrics.conntrackEntries.Set(float64(report.Usage.ConntrackEntries))
	s.metrics.conntrackLimit.Set(float64(report.Usage.ConntrackLimit))
	s.metrics.snatPorts.Set(report.Usage.SNATPorts)
	s.setWarning(componentLimitation, report.Limitation)
	s.lostState(report.Unreadable)
	s.metrics.draining.Set(float64(len(report.Draining)))
	if len(report.Vanished) > 0 {
		s.metrics.restored.Add(float64(len(report.Vanished)))
		s.logger.Info("Something else deleted our virtual servers", "count", len(report.Vanished),
			"first", report.Vanished[0].String())
	}
	s.mu.Lock()
	s.director.Draining = report.Draining
	if report.KubeProxyIPVS {
		s.kubeProxySeen = time.Now()
	}
	recently := time.Since(s.kubeProxySeen) < kubeProxyProblemTTL
	s.mu.Unlock()

	s.setProblem(componentKubeProxy,
		errorIf(recently,
			"in its IPVS mode it deletes our virtual servers: add the pools and VIPs to its ipvs.excludeCIDRs"))
	s.setWarning(componentSync,
		errorIf(report.ForeignSync,
			"another program's IPVS sync daemon is running, so connections may not survive a failover"))
}

func errorIf(condition bool, text string) error {
	if condition {
		return errors.New(text)
	}
	return nil
}

func (s *agentStatus) observedVRRP(report vrrp.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := map[string]vrrp.State{}
	for _, instance := range s.director.Instances {
		before[instance.Name] = instance.State
	}
	for _, instance := range report.Instances {
		if old, known := before[instance.Name]; known && old != instance.State {
			s.logger.Info("VRRP state changed", "instance", instance.Name, "from", old, "to", instance.State)
			s.metrics.transitions.WithLabelValues(instance.Name, string(instance.State)).Inc()
		}
		s.metrics.master.WithLabelValues(instance.Name).Set(oneIf(instance.State == vrrp.Master))
		delete(before, instance.Name)
	}
	for name := range before {
		s.metrics.master.DeleteLabelValues(name)
	}
	s.director.Instances, s.director.Maintenance = report.Instances, report.Maintenance
}

func (s *agentStatus) probed(server, backend netip.AddrPort, result probe.Result) {
	s.logger.Info("API server changed state", "backend", backend, "state", result.State, "cause", result.Cause)
	s.metrics.backends.WithLabelValues(server.String(), backend.String()).Set(oneIf(result.State == probe.Ready))
}

func (s *agentStatus) forgetBackend(server, backend netip.AddrPort, comp component) {
	s.metrics.backends.DeleteLabelValues(server.String(), backend.String())
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.problems, comp)
}

// snapshot returns the status with every problem, and whether the node is ready.
func (s *agentStatus) snapshot() (status record.Director, ready bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.lostStateAt) > lostStateProblemTTL {
		delete(s.problems, componentLostState)
	}
	status, ready = s.director, true
	for _, comp := range slices.Sorted(maps.Keys(s.problems)) {
		for line := range strings.SplitSeq(s.problems[comp].text, "\n") {
			status.Problems = append(status.Problems, fmt.Sprintf("%s: %s", comp, line))
		}
		ready = ready && !s.problems[comp].unready
	}
	return status, ready
}

func (s *agentStatus) sinceLastPass() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.lastTraffic)
}
