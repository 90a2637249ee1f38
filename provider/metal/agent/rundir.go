package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

// lockRetryDelay is longer than isLocked holds the lock.
const lockRetryDelay = 200 * time.Millisecond

// lockDir keeps a second agent from fighting over one keepalived.
func lockDir(ctx context.Context, dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, fmt.Errorf("create the run folder: %w", err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the run folder: %w", err)
	}
	err = tryLock(folder)
	if err != nil && sleep.For(ctx, lockRetryDelay) {
		err = tryLock(folder)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("another agent uses %s: stop it, or give each its own --run-dir: %w",
			dir, err), folder.Close())
	}
	return func() { _ = folder.Close() }, nil
}

// isLocked reports whether an agent is using the folder.
func isLocked(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer folder.Close()
	return tryLock(folder) != nil
}

func tryLock(file *os.File) error {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}
