package agent

import (
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// successorPatience lets the Lease of a director that has just resumed arrive.
const successorPatience = 5 * time.Second

// strandedFile holds the VIPs that, as far as the running agent knows, no other director can serve.
func strandedFile(runDir string) stateFile[[]netip.Addr] {
	return stateFile[[]netip.Addr]{path: filepath.Join(runDir, "stranded.json")}
}

// Handover gives the VIPs of a run folder to other directors, and returns them.
// If one would be left unserved, it fails and the node keeps them all. Where the
// agent cannot tell that beforehand, finding out leaves a short gap.
func Handover(ctx context.Context, runDir string) ([]netip.Addr, error) {
	file := strandedFile(runDir)
	for deadline := time.Now().Add(successorPatience); isLocked(runDir); {
		stranded, _, _ := file.load() // Without it, the attempt itself shows.
		if len(stranded) == 0 {
			break
		}
		if time.Now().After(deadline) || !pause(ctx, vrrpPoll) {
			return nil, fmt.Errorf("no other director can serve %s, so nothing was handed over: --force gives it up anyway", listOf(stranded))
		}
	}
	return vrrp.TryHandover(ctx, runDir)
}
