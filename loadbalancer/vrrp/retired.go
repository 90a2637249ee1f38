package vrrp

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2/maybe"
)

// A VIP is retired from when it leaves the configuration file until keepalived has
// read that file and the address is gone. Until then the host may have it, or take it.

// readRetired reads lines of an interface and an address.
func readRetired(dir string) []linkAddress {
	var retired []linkAddress
	for line := range strings.Lines(readOrEmpty(dir, retiredFile)) {
		link, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		if addr, err := netip.ParseAddr(text); err == nil {
			retired = append(retired, linkAddress{link, addr})
		}
	}
	return retired
}

func writeRetired(dir string, retired []linkAddress) error {
	if len(retired) == 0 {
		return removeIfPresent(filepath.Join(dir, retiredFile))
	}
	var text []byte
	for _, at := range retired {
		text = fmt.Appendf(text, "%s %s\n", at.link, at.addr)
	}
	return maybe.WriteFile(filepath.Join(dir, retiredFile), text, 0o644)
}

// except returns the addresses that none of the instances has.
func except(addresses []linkAddress, instances []configured) []linkAddress {
	kept := map[linkAddress]bool{}
	for _, at := range addressesOfAll(instances) {
		kept[at] = true
	}
	return slices.DeleteFunc(slices.Clone(addresses), func(at linkAddress) bool { return kept[at] })
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
