//go:build !linux

package nftplane

import (
	"context"
	"errors"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
)

// Driver returns a driver that refuses to open.
func Driver(Options) dataplane.Driver {
	return dataplane.Driver{
		Open:    func() (dataplane.Plane, error) { return nil, errors.New("nftables needs Linux") },
		Present: func() bool { return false },
		Cleanup: func(context.Context) error { return nil },
	}
}
