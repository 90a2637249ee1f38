// Package nft holds what the data planes and VRRP share of nftables.
package nft

import (
	"path/filepath"
	"regexp"
	"strings"
)

// TableName returns the name of the tables that belong to a run folder. Two
// agents on one host have two folders, and so tables of their own.
func TableName(dir string) string {
	name := regexp.MustCompile(`[^A-Za-z0-9_-]`).ReplaceAllString(filepath.Base(dir), "_")
	if !strings.HasPrefix(name, "holdfast") {
		return "holdfast-" + name
	}
	return name
}
