//go:build !linux

package vrrp

import (
	"context"
	"errors"
	"net/netip"
)

// Only Linux can be a director. Other systems build this package for the command line.

func watchAddresses(*Keepalived) func() bool                         { return nil }
func dumpInterrupted(error) bool                                     { return false }
func muteAnnouncements(context.Context, string, []linkAddress) error { return errors.ErrUnsupported }
func unmuteAnnouncements(string) error                               { return errors.ErrUnsupported }
func tryInotify(string) error                                        { return errors.ErrUnsupported }
func answering(string, []netip.Addr) ([]netip.Addr, error)           { return nil, errors.ErrUnsupported }
func forgetNeighbours(string, []netip.Addr) error                    { return errors.ErrUnsupported }
