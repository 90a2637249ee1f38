package vrrp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/nft"
)

// Cleanup removes the addresses that the folder's keepalived has left, and its
// files. While that keepalived runs, it fails and changes nothing.
func Cleanup(dir string) error {
	live, err := observe(dir, nil)
	if err != nil {
		return err
	}
	if live.daemon.state != stopped {
		return fmt.Errorf("keepalived still runs on %s: stop it first", dir)
	}
	// Remove only the addresses of instances whose placeholder is here.
	// Others may belong to a program that has replaced us.
	for _, at := range slices.Concat(addressesOfAll(live.held()), live.retired) {
		if live.present[at] {
			if err := removeAddress(at); err != nil {
				return fmt.Errorf("remove %s from %s: %w", at.addr, at.link, err)
			}
		}
	}
	// A host that cannot delete the table could not have made it, and its entries expire.
	_ = unmuteAnnouncements(nft.TableName(dir))

	k := Keepalived{dir: dir}
	var errs []error
	for _, file := range []string{
		configFile, candidateFile, retiredFile, pendingFile, reloadFile, pidFile, childPIDFile,
	} {
		errs = append(errs, removeIfPresent(k.path(file)))
	}
	for file := range live.tracks {
		errs = append(errs, removeIfPresent(k.path(file)))
	}
	return errors.Join(errs...)
}
