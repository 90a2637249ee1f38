package serving

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// maxExplained keeps a condition's message readable.
const maxExplained = 5

// Directors is what the agents report, indexed by VIP.
type Directors []director

type director struct {
	record.Report
	silent bool
	states map[netip.Addr]vrrp.State
}

// NewDirectors indexes the reports as they stand at a time.
func NewDirectors(reports []record.Report, now time.Time) Directors {
	directors := make(Directors, len(reports))
	for i, report := range reports {
		directors[i] = director{Report: report, silent: report.Silent(now), states: map[netip.Addr]vrrp.State{}}
		for _, instance := range report.Instances {
			for _, vip := range instance.VIPs {
				directors[i].states[vip] = instance.State
			}
		}
	}
	return directors
}

func (d director) holds(vip netip.Addr) bool { return !d.silent && d.states[vip] == vrrp.Master }

func (d director) lacksBackends(service string) bool {
	_, found := slices.BinarySearch(d.WithoutBackends, service)
	return found
}

// StateOf says whether a Service is served on all its addresses, and if not, why.
// A served one names no director, so that a failover writes to no Service.
func (all Directors) StateOf(service *v1.Service) loadbalancer.Notice {
	assignment := record.Read(service)
	if !record.IsAssigned(service) || len(assignment.Addresses) == 0 {
		return loadbalancer.Noticef(loadbalancer.ReasonNoDirector,
			"The Service has no address: its condition %s says why", loadbalancer.ConditionInSync)
	}
	if assignment.Stage == record.StageStandby {
		return loadbalancer.Noticef(loadbalancer.ReasonNoDirector, "No director holds %s yet, because another load "+
			"balancer may be serving there: its condition %s says more", assignment.Addresses,
			loadbalancer.ConditionInSync)
	}
	name := service.Namespace + "/" + service.Name
	for _, vip := range assignment.Addresses {
		if state, served := all.stateOn(vip, name, assignment.Policy == record.PolicyLocalOnDirector); !served {
			return state
		}
	}
	state := loadbalancer.Notice{
		Reason: loadbalancer.ReasonServing, Message: "A director holds each address, and has a back end for it",
	}
	for _, d := range all {
		if nodes := d.UnreachableNodes[name]; len(nodes) > 0 && d.holds(assignment.Addresses[0]) {
			state.Message += ". " + unreachable(nodes)
			break
		}
	}
	return state
}

func unreachable(nodes []string) string {
	return "The pods on " + strings.Join(nodes[:min(len(nodes), maxExplained)], ", ") + " get no traffic: " +
		"with externalTrafficPolicy Local, a node must answer at an address on the directors' segment"
}

func (all Directors) stateOn(vip netip.Addr, service string, local bool) (state loadbalancer.Notice, served bool) {
	for _, d := range all {
		switch {
		case !d.holds(vip):
		case slices.Contains(d.Unannounced, service):
			state = loadbalancer.Noticef(loadbalancer.ReasonNoDirector,
				"%s holds %s, but has no BGP session to announce it on%s", d.Node, vip, d.problems())
		case d.lacksBackends(service) && len(d.UnreachableNodes[service]) > 0:
			state = loadbalancer.Noticef(loadbalancer.ReasonNoBackends, "%s holds %s. %s",
				d.Node, vip, unreachable(d.UnreachableNodes[service]))
		case d.lacksBackends(service):
			state = loadbalancer.Noticef(loadbalancer.ReasonNoBackends,
				"%s holds %s, but has no back end for it: see whether a pod is ready%s", d.Node, vip, d.problems())
		case slices.Contains(d.Unanswered, service):
			state = loadbalancer.Noticef(loadbalancer.ReasonNoAnswer, "%s holds %s, but no back end answers%s",
				d.Node, vip, d.problems())
		default:
			return loadbalancer.Notice{}, true
		}
	}
	if state.Reason != "" {
		return state, false
	}
	if len(all) == 0 {
		return loadbalancer.Noticef(loadbalancer.ReasonNoDirector,
			"No director holds %s, because no agent has reported: label two or more nodes as directors", vip), false
	}

	var explanations []string
	for _, d := range all[:min(len(all), maxExplained)] {
		explanations = append(explanations, d.Node+" "+d.whyNot(vip, service))
	}
	if local && !slices.ContainsFunc(all, func(d director) bool { return !d.silent && !d.lacksBackends(service) }) {
		return loadbalancer.Noticef(loadbalancer.ReasonNoBackends,
			"No director holds %s: with externalTrafficPolicy Local, that takes a ready pod on a director. %s",
			vip, strings.Join(explanations, ". ")), false
	}
	return loadbalancer.Noticef(loadbalancer.ReasonNoDirector, "No director holds %s. %s",
		vip, strings.Join(explanations, ". ")), false
}

func (d director) whyNot(vip netip.Addr, service string) string {
	switch state, known := d.states[vip]; {
	case d.silent:
		return "has not reported since " + d.Renewed.UTC().Format(time.RFC3339)
	case d.Maintenance:
		return "has handed over"
	case d.Withdrawing != "" && state == vrrp.Fault:
		return "has withdrawn, because of its " + d.Withdrawing
	case !known:
		return "has not taken it up" + d.problems()
	case state == vrrp.Fault && d.lacksBackends(service):
		return "has no back end for it" + d.problems()
	default:
		return fmt.Sprintf("is in state %s%s", state, d.problems())
	}
}

func (d director) problems() string {
	if len(d.Problems) == 0 {
		return ""
	}
	return " (" + strings.Join(d.Problems[:min(len(d.Problems), maxExplained)], "; ") + ")"
}
