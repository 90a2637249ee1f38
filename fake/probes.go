package fake

import (
	"net/netip"
	"slices"
	"time"
)

// everyone, as the subject of a restart, stands for all members of the owner.
const everyone ref = ""

// probes models the delay of health checking without timers, and without work
// in proportion to the number of members. It keeps a second world that lags the
// live one by the delay, and health is computed from that one when asked for.
type probes struct {
	*laggingWorld

	// warming counts the restarts whose first probe has not yet come back.
	warming map[probeSubject]int
}

// A probeSubject is a VM, group or IP within the pool, service or group that gained it.
type probeSubject struct{ owner, part ref }

func newProbes(live *world, delay time.Duration) *probes {
	return &probes{laggingWorld: newLaggingWorld(live, delay), warming: map[probeSubject]int{}}
}

// restart makes parts of owner count as unhealthy until the delay has passed.
func (p *probes) restart(owner ref, parts ...ref) {
	if p.delay <= 0 {
		return
	}
	for _, part := range parts {
		p.warming[probeSubject{owner, part}]++
	}
	p.notice(func(*world) {
		for _, part := range parts {
			subject := probeSubject{owner, part}
			if p.warming[subject]--; p.warming[subject] == 0 {
				delete(p.warming, subject)
			}
		}
	})
}

func (p *probes) isWarming(owner, part ref) bool {
	return p.warming[probeSubject{owner, part}] > 0
}

// SetProbeAnswer sets the function that says whether a VM answers a probe that
// reaches it on a port; with nil, the default, every VM does. Probes notice a
// new function after ProbeDelay, so call this again to change the answers
// rather than have one function change its mind. It may be called concurrently.
func (c *Cloud) SetProbeAnswer(answer func(instance string, port int) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edit(func(w *world) { w.probeAnswer = answer })
}

// probeSources returns an address from each range that Google probes a target's IP from.
func probeSources(t *target, ip netip.Addr) []netip.Addr {
	switch {
	case ip.Is6() && t.internal:
		return []netip.Addr{parseIP("2600:2d00:1:b029::1")}
	case ip.Is6():
		return []netip.Addr{parseIP("2600:1901:8001:1::1")}
	case t.internal:
		return []netip.Addr{parseIP("35.191.10.1"), parseIP("130.211.1.1")}
	case t.at.collection() == backendServices:
		return []netip.Addr{parseIP("35.191.10.1"), parseIP("209.85.205.1")}
	}
	return []netip.Addr{parseIP("35.191.10.1"), parseIP("209.85.153.1"), parseIP("209.85.205.1")}
}

// A probeRound is the probes of one target's members through one IP. It holds
// what is needed to ask for their answers after the lock has been released.
type probeRound struct {
	reached map[ref]bool
	port    uint16
	answer  func(string, int) bool
	weight  func(string, int) (int, bool)
}

func (r probeRound) isHealthy(vm ref) bool {
	return r.reached[vm] && (r.answer == nil || r.answer(vm.name(), int(r.port)))
}

// probe works out which members the probes to ip reach. ip is zero for a target without a rule.
func (c *Cloud) probe(t *target, ip netip.Addr) probeRound {
	p := c.probes
	p.catchUp(time.Now())
	round := probeRound{
		reached: map[ref]bool{}, port: p.seen.probePort(t.check),
		answer: p.seen.probeAnswer, weight: p.seen.probeWeight,
	}
	sources, family := probeSources(t, ip), ip
	leadsHere := func(at ref) bool { return targetOf(p.seen.rules.get(at)) == t.at }
	if !slices.ContainsFunc(p.seen.rules.byIP[ip], leadsHere) {
		if !c.opts.ProbeIdlePools {
			return round
		}
		ip = netip.Addr{}
	}
	if round.port == 0 || p.isWarming(t.at, everyone) || p.isWarming(t.at, ref(ip.String())) {
		return round
	}
	var chains []chain
	for _, source := range sources {
		chains = append(chains, p.seen.chainFor(Flow{Source: source, IP: ip, Protocol: tcp, Port: round.port}))
	}
	for _, m := range t.members {
		vm := p.seen.instances.get(m.vm)
		blocks := func(firewalls chain) bool { return !firewalls.admits(vm) }
		if isRunning(vm) && hasFamilyOf(vm, family) && !p.isNew(t.at, m) && !slices.ContainsFunc(chains, blocks) {
			round.reached[m.vm] = true
		}
	}
	return round
}

func (p *probes) isNew(target ref, m membership) bool {
	return p.isWarming(m.vm, everyone) || p.isWarming(target, m.vm) ||
		(m.group != "" && (p.isWarming(target, m.group) || p.isWarming(m.group, m.vm)))
}
