package ipvs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/google/renameio/v2/maybe"
)

const (
	ledgerFile    = "ipvs.json"
	ledgerVersion = 1
)

// owned is what we have made or changed in the kernel, which itself records no
// owner. Its JSON is the state file.
type owned struct {
	Version int `json:"version"`
	// Servers is sorted.
	Servers     []Key `json:"servers"`
	SyncDaemons bool  `json:"syncDaemons"`
	// Held is the VIPs whose connections are in our conntrack zone.
	Held []netip.Addr `json:"held,omitempty"`
	// Evicting says that we have raised expireOrphans, and must lower it again.
	Evicting bool `json:"evicting,omitempty"`
	// FormerSysctls holds the values that settings had before we first changed them.
	FormerSysctls map[string]string `json:"formerSysctls,omitempty"`
}

func (o owned) has(key Key) bool {
	_, found := slices.BinarySearchFunc(o.Servers, key, Key.Compare)
	return found
}

// ledger keeps an owned in its file. It is safe for concurrent use.
type ledger struct {
	path string

	mu    sync.Mutex
	owned owned
}

// readLedger also returns a usable ledger with an error: an empty one.
func readLedger(dir string) (*ledger, error) {
	l := &ledger{path: filepath.Join(dir, ledgerFile), owned: owned{Version: ledgerVersion}}
	text, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	var stored owned
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err == nil && stored.Version != ledgerVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", stored.Version, ledgerVersion)
	}
	if err != nil {
		return l, fmt.Errorf("read %s: %w", l.path, err)
	}
	slices.SortFunc(stored.Servers, Key.Compare)
	l.owned = stored
	return l, nil
}

func (l *ledger) current() owned {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owned
}

// update saves an edit, unless it changes nothing. The edit must replace slices, not change them in place.
func (l *ledger) update(edit func(*owned)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := l.owned
	next.FormerSysctls = maps.Clone(next.FormerSysctls)
	edit(&next)
	next.Held = slices.Compact(slices.SortedFunc(slices.Values(next.Held), netip.Addr.Compare))
	next.Servers = slices.Compact(slices.SortedFunc(slices.Values(next.Servers), Key.Compare))
	if reflect.DeepEqual(next, l.owned) {
		return nil
	}
	text, err := json.Marshal(next)
	if err == nil {
		err = maybe.WriteFile(l.path, text, 0o644)
	}
	if err != nil {
		return fmt.Errorf("record our IPVS entries: %w", err)
	}
	l.owned = next
	return nil
}
