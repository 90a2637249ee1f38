package agent

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// successorTimeout is how long Handover waits for a successor, whose Lease may lag if it has just resumed.
const successorTimeout = 5 * time.Second

// strandedFile holds the VIPs that, as far as the running agent knows, no other director can serve.
func strandedFile(runDir string) stateFile[[]netip.Addr] {
	return stateFile[[]netip.Addr]{path: filepath.Join(runDir, "stranded.json")}
}

// Handover gives the VIPs of a run folder to other directors, and returns them.
// If one would be left unserved, it fails and the node keeps them all. Where the
// agent cannot tell that beforehand, finding out leaves a short gap.
func Handover(ctx context.Context, runDir string) ([]netip.Addr, error) {
	file := strandedFile(runDir)
	for deadline := time.Now().Add(successorTimeout); isLocked(runDir); {
		stranded, _, _ := file.load() // If it is unreadable, TryHandover finds out.
		if len(stranded) == 0 {
			break
		}
		if time.Now().After(deadline) || !sleep.For(ctx, vrrpPoll) {
			return nil, fmt.Errorf(
				"no other director can serve %s, so nothing was handed over: --force gives it up anyway",
				listOf(stranded))
		}
	}
	if err := requestFlush(ctx, runDir); err != nil {
		return nil, fmt.Errorf("%w, so nothing was handed over: --force gives the VIPs up anyway", err)
	}
	return vrrp.TryHandover(ctx, runDir)
}
