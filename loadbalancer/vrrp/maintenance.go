package vrrp

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Handover makes this host give up every VIP until Resume, and returns those
// that it held once they are gone. It works without the agent.
func Handover(ctx context.Context, dir string) ([]netip.Addr, error) {
	k := &Keepalived{dir: dir, traffic: map[string]traffic{}}
	// If this fails, so does a step below.
	before, _ := k.observe(nil)
	var held []netip.Addr
	for _, i := range before.held() {
		held = append(held, i.vips...)
	}
	if err := setMaintenance(dir, true); err != nil {
		return nil, err
	}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, reloadTimeout, true, func(context.Context) (bool, error) {
		live, err := k.observe(nil)
		return len(live.held()) == 0, err
	})
	if err != nil {
		return nil, fmt.Errorf("wait for keepalived to give up the VIPs: %w", err)
	}
	return held, nil
}

// held returns the instances whose addresses are here, also if keepalived is not.
func (o observed) held() []configured {
	return slices.DeleteFunc(slices.Clone(o.instances), func(i configured) bool { return !o.present[presence{i.link, i.placeholder}] })
}

// Resume lets this host hold VIPs again. It takes none from a master.
func Resume(dir string) error { return setMaintenance(dir, false) }

func setMaintenance(dir string, on bool) error {
	if _, err := os.Stat(filepath.Join(dir, configFile)); err != nil {
		return fmt.Errorf("no agent has run in %s: %w", dir, err)
	}
	if err := maybe.WriteFile(filepath.Join(dir, maintenanceFile), trackValue(on), 0o644); err != nil {
		return fmt.Errorf("write the maintenance file: %w", err)
	}
	return nil
}
