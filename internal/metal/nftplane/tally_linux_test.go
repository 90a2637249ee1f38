package nftplane

import (
	"net/netip"
	"testing"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

func flowTo(s dataplane.Server, backend netip.AddrPort, port uint16, state flow.State) flow.Flow {
	client := netip.AddrPortFrom(netip.MustParseAddr("198.51.100.7"), port)
	return flow.Flow{
		ID: flow.ID{Protocol: flow.TCP, Client: client, Server: s.Address}, Backend: backend, State: state,
		Pin: backend.Port() == 0,
	}
}

func TestWhatAPeerMayInsert(t *testing.T) {
	e, now, node := newEndpoints(), time.Now(), netip.MustParseAddrPort("192.0.2.4:0")
	web, masqueraded, forwarded := server(1, pod(1), pod(2)), server(2, pod(1)), server(3, pod(1))
	masqueraded.SNAT = ipvs.ToNode
	forwarded.Forwarded, forwarded.Nodes = true, []dataplane.Node{{Addr: node.Addr()}}
	e.update(desired(web, masqueraded, forwarded), now)
	web.Backends, web.Standby = web.Backends[:1], []netip.AddrPort{pod(3)}
	want := desired(web, masqueraded, forwarded)
	e.update(want, now)
	for name, c := range map[string]struct {
		server   dataplane.Server
		backend  netip.AddrPort
		admitted bool
	}{
		"an endpoint":               {web, pod(1), true},
		"a former endpoint":         {web, pod(2), true},
		"a terminating endpoint":    {web, pod(3), true},
		"a node with a pod":         {forwarded, node, true},
		"another host":              {web, pod(4), false},
		"an endpoint's other port":  {web, netip.AddrPortFrom(pod(1).Addr(), 22), false},
		"another address":           {server(9), pod(1), false},
		"a pin for policy Cluster":  {web, netip.AddrPortFrom(pod(1).Addr(), 0), false},
		"NAT for policy Local":      {forwarded, pod(1), false},
		"another node":              {forwarded, netip.AddrPortFrom(pod(1).Addr(), 0), false},
		"a port that is not copied": {masqueraded, pod(1), false},
	} {
		if got := e.admits(flowTo(c.server, c.backend, 1, flow.Open)); got != c.admitted {
			t.Errorf("%s is admitted: %t", name, got)
		}
	}

	former := flowTo(web, pod(2), 1, flow.Open)
	for _, flows := range []int{1, 0} {
		now = now.Add(time.Hour)
		count := newTally(e, nil, now)
		for range flows {
			count.add(former)
		}
		count.recordDrains(nil)
		e.update(want, now)
		if got := e.admits(former); got != (flows > 0) {
			t.Errorf("with %d flows for an hour, the former endpoint is admitted: %t", flows, got)
		}
	}
}

func TestADrainsDeadlineStartsAgainAfterARestart(t *testing.T) {
	e, start, web := newEndpoints(), time.Now(), server(1, pod(1))
	web.DrainTimeout = time.Minute
	e.update(desired(web), start)
	for _, age := range []time.Duration{time.Hour, time.Hour + 59*time.Second, time.Hour + time.Minute} {
		count := newTally(e, nil, start.Add(age))
		if count.add(flowTo(web, pod(1), 1, flow.Open)) != nil {
			t.Error("a flow to an endpoint is ended")
		}
		if ended := count.add(flowTo(web, pod(2), 2, flow.Open)) != nil; ended != (age == time.Hour+time.Minute) {
			t.Errorf("after %s the draining flow is ended: %t", age, ended)
		}
		count.recordDrains(nil)
	}
}

func TestWhenAPodCountsAsUnanswered(t *testing.T) {
	e, now, web := newEndpoints(), time.Now(), server(1, pod(1))
	e.update(desired(web), now)
	var suspects map[destination]*silence
	for n, census := range []struct {
		unanswered, open []uint16
		want             bool
	}{
		{[]uint16{1}, []uint16{10}, false},
		// A connection from before shows nothing.
		{[]uint16{1, 2}, []uint16{10}, true},
		{[]uint16{1, 2}, []uint16{10}, true},
		{[]uint16{1, 2}, []uint16{10, 11}, false},
		{[]uint16{1, 2}, []uint16{10}, false},
		{[]uint16{1, 2, 3}, []uint16{10}, false},
		{[]uint16{1, 2, 3}, []uint16{10}, true},
		{nil, []uint16{10}, false},
	} {
		now = now.Add(unansweredAfter)
		count := newTally(e, suspects, now)
		for state, ports := range map[flow.State][]uint16{flow.Unanswered: census.unanswered, flow.Open: census.open} {
			for _, port := range ports {
				count.add(flowTo(web, pod(1), port, state))
			}
		}
		suspects = count.silences()
		s := suspects[destination{web.Key, pod(1)}]
		if got := s != nil && s.lasting(now); got != census.want {
			t.Errorf("at census %d the pod is unanswered: %t", n, got)
		}
	}
}

func TestEntriesThatNoPacketFindsAreDeleted(t *testing.T) {
	e, now := newEndpoints(), time.Now()
	kept, removed, masqueraded := server(1, pod(1)), server(2, pod(1)), server(3, pod(1))
	e.update(desired(kept, removed, masqueraded), now)
	masqueraded.SNAT = ipvs.ToNode
	e.update(desired(kept, masqueraded), now)
	count := newTally(e, nil, now)
	// The last is another agent's.
	for n, s := range []dataplane.Server{kept, removed, masqueraded, server(4)} {
		count.addEntry(conntrack.Entry{
			ID: flowTo(s, pod(1), 1, flow.Open).ID, Backend: pod(1), Zone: conntrack.HolderZone, State: flow.Open,
		})
		if deleted := count.evictions[destination{s.Key, pod(1)}] != nil; deleted != (n == 1 || n == 2) {
			t.Errorf("the entry of %s is deleted: %t", s.Key, deleted)
		}
	}
}
