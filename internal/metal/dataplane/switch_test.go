package dataplane

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// fakePlane is a plane's state in the kernel, which outlasts a Switch.
type fakePlane struct {
	present, busy bool
	missing       error
	phase         Phase
}

func (p *fakePlane) driver() Driver {
	return Driver{
		Open:    func() (Plane, error) { return p, p.missing },
		Present: func() bool { return p.present },
		Cleanup: func(context.Context) error {
			p.present = false
			return nil
		},
	}
}

func (p *fakePlane) Sync(_ context.Context, want Desired) (Report, error) {
	p.present, p.phase = true, want.Phase
	return Report{Report: ipvs.Report{Serving: true}, Idle: want.Phase == Leaving && !p.busy}, nil
}

func (*fakePlane) Close() error { return nil }

func (p *fakePlane) String() string {
	if !p.present {
		return "absent"
	}
	return map[Phase]string{Alone: "alone", Arriving: "arriving", Leaving: "leaving"}[p.phase]
}

func TestASwitchOfPlanes(t *testing.T) {
	old, next := &fakePlane{busy: true}, &fakePlane{}
	var s *Switch
	restart := func() { s = NewSwitch(old.driver(), next.driver()) }
	restart()
	for _, step := range []struct {
		before func()
		chosen Kind
		want   string
	}{
		{func() {}, IPVS, "alone absent, ipvs , <nil>"},
		{
			func() { next.missing = errors.New("no nft") }, Nftables,
			"alone absent, ipvs , cannot switch to nftables, so ipvs goes on: no nft",
		},
		{func() { next.missing = nil }, Nftables, "leaving arriving, nftables ipvs, <nil>"},
		{restart, Nftables, "leaving arriving, nftables ipvs, <nil>"},
		// The operator thinks better of it, twice.
		{func() { next.busy = true }, IPVS, "arriving leaving, ipvs nftables, <nil>"},
		{func() { old.busy = false }, Nftables, "absent arriving, nftables , <nil>"},
		{func() {}, Nftables, "absent alone, nftables , <nil>"},
	} {
		step.before()
		report, err := s.Sync(t.Context(), step.chosen, Desired{VIPs: []ipvs.VIP{{}}})
		serving, leaving := s.Planes()
		got := fmt.Sprintf("%s %s, %s %s, %v", old, next, serving, leaving, err)
		if got != step.want || !report.Serving {
			t.Fatalf("got %q, want %q; serving: %t", got, step.want, report.Serving)
		}
	}
}

func TestAVIPAloneOpensNoPlane(t *testing.T) {
	missing := &fakePlane{missing: errors.New("the kernel has no IPVS")}
	report, err := NewSwitch(missing.driver(), missing.driver()).Sync(t.Context(), IPVS, Desired{})
	if err != nil || !report.Serving || !report.Filtered {
		t.Errorf("got %+v: %v", report, err)
	}
}
