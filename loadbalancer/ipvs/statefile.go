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
	stateFileName = "ipvs.json"
	stateVersion  = 1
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

// stateFile stores which kernel entries are ours. It is safe for concurrent use.
type stateFile struct {
	path string

	mu    sync.Mutex
	owned owned
}

// readStateFile reads the state in dir. With an error it returns an empty state that is still usable.
func readStateFile(dir string) (*stateFile, error) {
	f := &stateFile{path: filepath.Join(dir, stateFileName), owned: owned{Version: stateVersion}}
	text, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	var stored owned
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err == nil && stored.Version != stateVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", stored.Version, stateVersion)
	}
	if err != nil {
		return f, fmt.Errorf("read %s: %w", f.path, err)
	}
	slices.SortFunc(stored.Servers, Key.Compare)
	f.owned = stored
	return f, nil
}

func (f *stateFile) current() owned {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.owned
}

// update saves an edit, unless it changes nothing. The edit must replace slices, not change them in place.
func (f *stateFile) update(edit func(*owned)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.owned
	next.FormerSysctls = maps.Clone(next.FormerSysctls)
	edit(&next)
	next.Held = slices.Compact(slices.SortedFunc(slices.Values(next.Held), netip.Addr.Compare))
	next.Servers = slices.Compact(slices.SortedFunc(slices.Values(next.Servers), Key.Compare))
	if reflect.DeepEqual(next, f.owned) {
		return nil
	}
	text, err := json.Marshal(next)
	if err == nil {
		err = maybe.WriteFile(f.path, text, 0o644)
	}
	if err != nil {
		return fmt.Errorf("record our IPVS entries: %w", err)
	}
	f.owned = next
	return nil
}
