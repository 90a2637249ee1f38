package vrrp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2/maybe"
	"k8s.io/apimachinery/pkg/util/wait"
)

const successorPoll = 50 * time.Millisecond

// Handover makes this host give up every VIP until Resume, and returns those
// that it held once they are gone. It works without the agent.
func Handover(ctx context.Context, dir string) ([]netip.Addr, error) {
	held, err := giveUp(ctx, dir)
	return vipsOf(held), err
}

// TryHandover is Handover, but takes the VIPs back and fails unless another host
// soon answers for them. Until they are back, they are not served.
func TryHandover(ctx context.Context, dir string) ([]netip.Addr, error) {
	before := strings.TrimSpace(readOrEmpty(dir, maintenanceFile))
	held, err := giveUp(ctx, dir)
	if err == nil {
		err = awaitSuccessors(ctx, held)
	}
	if err == nil {
		return vipsOf(held), nil
	}
	// A request that keepalived has not acted on must not take effect later, unchecked.
	if before != "1" && readOrEmpty(dir, maintenanceFile) != "" {
		err = errors.Join(err, Resume(dir))
	}
	return nil, err
}

func giveUp(ctx context.Context, dir string) ([]configured, error) {
	// Ignore the error: a call below fails for the same cause, and reports it.
	before, _ := observe(dir, nil)
	if err := setMaintenance(dir, true); err != nil {
		return nil, err
	}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, reloadTimeout, true, func(context.Context) (bool, error) {
		live, err := observe(dir, nil)
		return len(live.held()) == 0, err
	})
	if err == nil {
		return before.held(), nil
	}
	if inotifyErr := tryInotify(dir); inotifyErr != nil {
		return nil, fmt.Errorf("keepalived has not given up the VIPs, because inotify is used up (%w): %s",
			inotifyErr, inotifyAdvice)
	}
	return nil, fmt.Errorf("wait for keepalived to give up the VIPs: %w", err)
}

func awaitSuccessors(ctx context.Context, instances []configured) error {
	waiting := slices.DeleteFunc(slices.Clone(instances), func(i configured) bool {
		return len(i.vips) == 0 || i.routed()
	})
	// A backup that hears a master give up takes over within one advert interval.
	timeout := time.Second
	for _, i := range waiting {
		timeout = max(timeout, time.Second+2*i.advertInterval)
	}
	for deadline := time.Now().Add(timeout); len(waiting) > 0; {
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fmt.Errorf("no other director took over %v, so this node goes on serving", vipsOf(waiting))
		}
		var err error
		for _, i := range waiting {
			err = errors.Join(err, resetNeighbours(i))
		}
		time.Sleep(successorPoll)
		waiting = slices.DeleteFunc(waiting, func(i configured) bool {
			answered, askErr := anyAnswers(i.link, i.sample())
			err = errors.Join(err, askErr)
			return answered
		})
		if err != nil {
			return fmt.Errorf("ask who has the VIPs: %w", err)
		}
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
