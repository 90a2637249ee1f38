package ipvs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2/maybe"
)

const ledgerVersion = 1

// ledger is the file that says which of the kernel's entries are ours.
type ledger struct {
	path string

	Version int `json:"version"`
	// Servers is sorted.
	Servers     []Key `json:"servers"`
	SyncDaemons bool  `json:"syncDaemons"`
	// Held is the VIPs whose connections are in our conntrack zone.
	Held []netip.Addr `json:"held,omitempty"`
}

func readLedger(dir string) (*ledger, error) {
	l := &ledger{path: filepath.Join(dir, "ipvs.json"), Version: ledgerVersion}
	text, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err == nil {
		err = json.Unmarshal(text, l)
	}
	if err == nil && l.Version != ledgerVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", l.Version, ledgerVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", l.path, err)
	}
	slices.SortFunc(l.Servers, Key.Compare)
	return l, nil
}

func (l *ledger) has(key Key) bool {
	_, found := slices.BinarySearchFunc(l.Servers, key, Key.Compare)
	return found
}

func (l *ledger) record(servers []Key, syncDaemons bool, held []netip.Addr) error {
	next := *l
	next.Held = slices.Compact(slices.SortedFunc(slices.Values(held), netip.Addr.Compare))
	next.Servers, next.SyncDaemons = slices.Compact(slices.SortedFunc(slices.Values(servers), Key.Compare)), syncDaemons
	if slices.Equal(next.Servers, l.Servers) && next.SyncDaemons == l.SyncDaemons && slices.Equal(next.Held, l.Held) {
		return nil
	}
	text, err := json.Marshal(next)
	if err == nil {
		err = maybe.WriteFile(l.path, text, 0o644)
	}
	if err != nil {
		return fmt.Errorf("record our IPVS entries: %w", err)
	}
	*l = next
	return nil
}
