package nft

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/google/nftables"
)

// DeleteTable removes a table if it exists. It uses netlink, so that it works
// on a host that has no nft program.
func DeleteTable(family nftables.TableFamily, name string) error {
	conn, err := nftables.New()
	if err == nil {
		conn.DelTable(&nftables.Table{Family: family, Name: name})
		err = conn.Flush()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("delete the nftables table %s: %w", name, err)
	}
	return nil
}
