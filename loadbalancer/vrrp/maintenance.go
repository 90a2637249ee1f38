package vrrp

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Handover makes this host give up every VIP until Resume, and returns once it
// holds none. It works without the agent.
func Handover(ctx context.Context, dir string) error {
	if err := setMaintenance(dir, true); err != nil {
		return err
	}
	k := &Keepalived{dir: dir, traffic: map[string]traffic{}}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, reloadTimeout, true, func(context.Context) (bool, error) {
		live, err := k.observe(nil)
		return !slices.ContainsFunc(live.instances, func(i configured) bool { return live.present[presence{i.link, i.placeholder}] }), err
	})
	if err != nil {
		return fmt.Errorf("wait for keepalived to give up the VIPs: %w", err)
	}
	return nil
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
