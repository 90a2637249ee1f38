//go:build !linux

package probe

import "syscall"

// setUserTimeout does nothing here: it needs a Linux socket option, and other systems only validate the file.
func setUserTimeout(string, string, syscall.RawConn) error { return nil }
