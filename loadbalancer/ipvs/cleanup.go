package ipvs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// Cleanup removes from the kernel what Directors with this folder have made, and
// then the record of it. No Director may be using the folder.
func Cleanup(ctx context.Context, opts Options) error {
	if _, err := os.Stat(filepath.Join(opts.Dir, stateFileName)); errors.Is(err, fs.ErrNotExist) {
		return nil // Without a state file, nothing was ever created.
	}
	host, err := openKernelToClean(opts)
	if err != nil {
		return err
	}
	d := newDirector(opts, host)
	return errors.Join(d.cleanup(ctx), d.Close())
}

func (d *Director) cleanup(ctx context.Context) error {
	ours := d.state.current()
	servers, err := d.kernel.servers(func(Key) bool { return true })
	if err != nil {
		return fmt.Errorf("read the IPVS table: %w", err)
	}
	daemons, err := d.kernel.syncDaemons()
	if err != nil {
		return fmt.Errorf("read the IPVS sync daemons: %w", err)
	}
	if err := errors.Join(d.endEviction(), planCleanup(ours, servers, daemons).Apply(ctx, d.apply)); err != nil {
		return err
	}
	if d.unreadable != nil {
		return fmt.Errorf(
			"cannot tell which IPVS entries are Holdfast's: remove them with ipvsadm, and delete the file: %w",
			d.unreadable)
	}
	return os.Remove(d.state.path)
}

func planCleanup(ours owned, servers map[Key]liveServer, daemons map[role]SyncGroup) loadbalancer.Plan[Action] {
	p := planner{observed: observed{daemons: daemons, ownDaemons: ours.SyncDaemons}}
	p.planSync(SyncGroup{})
	var removed []loadbalancer.StepID
	for _, key := range ours.Servers {
		if _, exists := servers[key]; exists {
			removed = append(removed, p.steps.Add(Step{
				Verb: loadbalancer.Delete, Kind: "virtual server", Name: key.String(),
				Action: Action{op: evictServer, key: destinationKey{server: key}},
			}))
		}
	}
	// The filter goes last, so that no server is ever without its source ranges.
	unfiltered := p.steps.Add(Step{
		Verb: loadbalancer.Delete, Kind: "packet filter", Name: "nftables", Action: Action{op: removeFilter},
	}, removed...)
	for _, step := range planConntrack(ours.Held, nil, nil) {
		p.steps.Add(step, unfiltered)
	}

	// Other programs may have come to rely on a setting. So only those of IPVS are
	// put back, and only if no one else uses it.
	if len(removed) < len(servers) {
		return p.steps
	}
	for _, name := range slices.Sorted(maps.Keys(ours.FormerSysctls)) {
		if former := ours.FormerSysctls[name]; strings.HasPrefix(name, "ipv4/vs/") {
			p.steps.Add(Step{
				Verb: loadbalancer.Update, Kind: "sysctl", Name: "net/" + name,
				Differences: []loadbalancer.Difference{{Field: "value", New: former}},
				Action:      Action{op: setSysctl, sysctl: sysctl{name, former}},
			}, unfiltered)
		}
	}
	return p.steps
}
