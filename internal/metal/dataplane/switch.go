package dataplane

import (
	"context"
	"errors"
	"fmt"
)

// Driver makes and removes one kind of plane on this host.
type Driver struct {
	// Open checks that the host can run the plane, and changes nothing.
	Open func() (Plane, error)
	// Present reports whether this or an earlier process has left the plane in the kernel.
	Present func() bool
	// Cleanup removes the plane from the kernel. It must not be open.
	Cleanup func(context.Context) error
}

// Switch runs the plane that is chosen. It keeps the other one, without new connections, until
// that has none left. It goes by the kernel alone, so a restart continues a switch where it was.
type Switch struct {
	drivers map[Kind]Driver
	open    map[Kind]Plane
	// serving is the plane that last took new connections.
	serving Kind
}

// NewSwitch opens no plane yet.
func NewSwitch(ipvs, nftables Driver) *Switch {
	return &Switch{drivers: map[Kind]Driver{IPVS: ipvs, Nftables: nftables}, open: map[Kind]Plane{}}
}

func (k Kind) other() Kind {
	if k == IPVS {
		return Nftables
	}
	return IPVS
}

// Open opens a plane, unless it is open.
func (s *Switch) Open(kind Kind) (Plane, error) {
	if s.open[kind] == nil {
		plane, err := s.drivers[kind].Open()
		if err != nil {
			return nil, err
		}
		s.open[kind] = plane
	}
	return s.open[kind], nil
}

// Plane returns a plane if it is open, or nil.
func (s *Switch) Plane(kind Kind) Plane { return s.open[kind] }

// Planes says which plane takes new connections, and which, if any, is still finishing its own.
func (s *Switch) Planes() (serving, leaving Kind) {
	if s.open[s.serving.other()] != nil && s.serving != "" {
		leaving = s.serving.other()
	}
	return s.serving, leaving
}

// Sync syncs the chosen plane, and returns its report. If that plane cannot
// serve and the other one is there, the other goes on, and the error says why.
func (s *Switch) Sync(ctx context.Context, chosen Kind, want Desired) (Report, error) {
	former := chosen.other()
	// Only Sync itself puts a plane into the kernel, so one look is enough.
	switching := s.open[former] != nil || s.serving == "" && s.drivers[former].Present()
	if !switching {
		if s.open[chosen] == nil && len(want.Servers)+len(want.VIPs) == 0 && !s.drivers[chosen].Present() {
			var nothingToDo Report
			nothingToDo.Serving, nothingToDo.Filtered = true, true
			return nothingToDo, nil
		}
		s.serving = chosen
		return s.sync(ctx, chosen, want, Alone)
	}

	report, err := s.sync(ctx, chosen, want, Arriving)
	if !report.Serving {
		s.serving = former
		report, formerErr := s.sync(ctx, former, want, Alone)
		return report, errors.Join(fmt.Errorf("cannot switch to %s, so %s goes on: %w", chosen, former, err), formerErr)
	}
	left, leaveErr := s.sync(ctx, former, want, Leaving)
	if s.open[former] != nil {
		// Otherwise the next sync must look for the former plane again.
		s.serving = chosen
	}
	if left.Idle {
		leaveErr = s.remove(ctx, former)
	}
	if leaveErr != nil {
		err = errors.Join(err, fmt.Errorf("retire %s: %w", former, leaveErr))
	}
	return report, err
}

func (s *Switch) sync(ctx context.Context, kind Kind, want Desired, phase Phase) (Report, error) {
	plane, err := s.Open(kind)
	if err != nil {
		return Report{}, err
	}
	want.Phase = phase
	return plane.Sync(ctx, want)
}

func (s *Switch) remove(ctx context.Context, kind Kind) error {
	err := errors.Join(s.open[kind].Close(), s.drivers[kind].Cleanup(ctx))
	delete(s.open, kind)
	if err != nil {
		s.serving = "" // The next sync finds what is left.
	}
	return err
}

// Close closes the planes, and leaves the kernel serving.
func (s *Switch) Close() error {
	var errs []error
	for kind, plane := range s.open {
		errs = append(errs, plane.Close())
		delete(s.open, kind)
	}
	return errors.Join(errs...)
}

// Cleanup removes both planes from the kernel. No other process may be using them.
func (s *Switch) Cleanup(ctx context.Context) error {
	return errors.Join(s.Close(), s.drivers[IPVS].Cleanup(ctx), s.drivers[Nftables].Cleanup(ctx))
}
