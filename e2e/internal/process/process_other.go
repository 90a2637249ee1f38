//go:build !linux

package process

import (
	"errors"
	"fmt"
	"syscall"
)

func attributes() *syscall.SysProcAttr { return nil }

// Tether returns program: this system cannot tie a process to its parent.
func Tether(program, _ string) (string, error) { return program, nil }

// PeakMemory fails, because it needs Linux's /proc.
func (*Process) PeakMemory() (int64, error) {
	return 0, fmt.Errorf("read the peak memory: %w", errors.ErrUnsupported)
}
