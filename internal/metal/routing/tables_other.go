//go:build !linux

package routing

import "errors"

// Sync fails, because only Linux can be a director.
func (*Tables) Sync([]Segment) (map[string]uint32, error) { return nil, errors.ErrUnsupported }
