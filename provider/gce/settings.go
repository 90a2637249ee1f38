package gce

import (
	"fmt"
	"time"

	cliflag "k8s.io/component-base/cli/flag"

	"github.com/holdfast-lb/holdfast/provider/internal/observe"
)

// serviceFlags are the flags of the service controller that upstream lacks.
type serviceFlags struct {
	settleTime  time.Duration
	healthReads int
	observeOnly func() bool
}

func defaultServiceFlags() serviceFlags {
	return serviceFlags{settleTime: 30 * time.Second, healthReads: 120, observeOnly: func() bool { return false }}
}

func (f *serviceFlags) addTo(sets *cliflag.NamedFlagSets) {
	f.observeOnly = observe.Flag(sets)
	fs := sets.FlagSet("GCE")
	fs.DurationVar(&f.settleTime, "cloud-settle-time", f.settleTime,
		"How long traffic may take to follow a change. What it was moved away from is removed only after that.")
	fs.IntVar(&f.healthReads, "health-reads-per-minute", f.healthReads,
		"Limit on the Compute API reads for the Serving condition. 0 turns that condition off.")
}

func (f *serviceFlags) check() error {
	switch {
	case f.settleTime < 0:
		return fmt.Errorf("--cloud-settle-time=%v must not be negative", f.settleTime)
	case f.healthReads < 0:
		return fmt.Errorf("--health-reads-per-minute=%d must not be negative", f.healthReads)
	default:
		return nil
	}
}
