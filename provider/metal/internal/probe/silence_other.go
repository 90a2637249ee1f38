//go:build !linux

package probe

import "syscall"

// giveUpOnSilence needs a Linux socket option. Elsewhere only the file is checked.
func giveUpOnSilence(string, string, syscall.RawConn) error { return nil }
