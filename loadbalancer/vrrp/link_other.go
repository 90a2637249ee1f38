//go:build !linux

package vrrp

// Only Linux has netlink. Elsewhere its calls fail for good.
func dumpInterrupted(error) bool { return false }
