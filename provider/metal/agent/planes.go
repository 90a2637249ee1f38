package agent

import (
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/nftplane"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// stepSummary is an applied step of a data plane or of keepalived, as the log and the metrics show it.
type stepSummary struct {
	kind, text string
	verb       loadbalancer.Verb
	interrupts bool
}

func summarise[A any](step loadbalancer.Step[A]) stepSummary {
	return stepSummary{kind: step.Kind, text: step.String(), verb: step.Verb, interrupts: step.Interrupts}
}

func newPlanes(opts Options, applied func(stepSummary)) *dataplane.Switch {
	return dataplane.NewSwitch(
		dataplane.IPVSDriver(ipvs.Options{
			Dir: opts.RunDir, SysctlDir: opts.SysctlDir, OnStep: func(step ipvs.Step) { applied(summarise(step)) },
		}),
		nftplane.Driver(nftplane.Options{
			Dir: opts.RunDir, SysctlDir: opts.SysctlDir, OnStep: func(step nftplane.Step) { applied(summarise(step)) },
		}))
}
