package fake

import (
	"context"
	"hash/fnv"
	"io"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	firstUnprivilegedPort = 1024
	// privilegedPortOffset moves low ports above Linux's ephemeral range.
	privilegedPortOffset = 61000
	// maxSocketsPerSpan bounds the sockets for one wide range of ports.
	maxSocketsPerSpan = 128
)

// Endpoint returns where to dial to reach a balancer's port once Listen has been
// called. Ports below 1024 are shifted up by 61000, so that no root is needed.
//
// IPv6 has only one loopback address, so an IPv6 balancer listens on the IPv4 address that the
// fake has put into bits 64 to 95 of its range. See IPv6Client for what its firewalls see.
func Endpoint(ip netip.Addr, port uint16) netip.AddrPort {
	if embedded := embeddedIPv4(ip); embedded.IsLoopback() {
		ip = embedded
	}
	if port < firstUnprivilegedPort {
		port += privilegedPortOffset
	}
	return netip.AddrPortFrom(ip, port)
}

// IPv6Client returns the address that an IPv6 balancer sees for a client that dials its
// Endpoint from an IPv4 address. It is 2001:db8::7f00:1 for 127.0.0.1.
func IPv6Client(source netip.Addr) netip.Addr {
	octets := parseIP("2001:db8::").As16()
	if source = source.Unmap(); !source.Is4() {
		return source
	}
	copy(octets[12:], source.AsSlice())
	return netip.AddrFrom16(octets)
}

// Listen starts the data plane. From now on, balancers whose Endpoint is in
// 127.0.0.0/8 accept TCP and UDP there, on the ports that a rule covers
// and an allow firewall names; of a wide range, on the first 128 and the last.
// A socket is open before the operation that calls for it shows DONE. One that
// cannot be opened is reported through log/slog and tried again after each write.
//
// The chosen VM answers each TCP line, and each UDP datagram, with its name, a
// space and what it received. An HTTP request gets the name in an HTTP response.
func (c *Cloud) Listen() {
	c.plane.mu.Lock()
	c.plane.enabled = !c.isClosed()
	c.plane.mu.Unlock()
	c.plane.reconcile()
}

// dataPlane keeps sockets and connections in step with the live world.
type dataPlane struct {
	cloud   *Cloud
	workers sync.WaitGroup

	mu          sync.Mutex // taken before the Cloud's
	enabled     bool
	sockets     map[frontend]io.Closer // nil while one cannot be opened
	connections map[*net.TCPConn]connection
	simulated   map[*Connection]bool
	clientPort  uint16 // of the last simulated connection
	timer       *time.Timer
}

// A frontend is a flow without a source.
type frontend struct {
	ip       netip.Addr
	protocol string
	port     uint16
}

func (f frontend) flowFrom(client netip.AddrPort) Flow {
	source := client.Addr().Unmap()
	if f.ip.Is6() {
		source = IPv6Client(source)
	}
	return Flow{Source: source, IP: f.ip, Protocol: f.protocol, Port: f.port}
}

// A connection records the path that a flow took when it began.
type connection struct {
	membership

	flow         Flow
	rule, target ref
	ruleID, vmID uint64
	idleTimeout  time.Duration // of its entry in the connection tracking table; 0 if it has none
}

func newDataPlane(c *Cloud) *dataPlane {
	return &dataPlane{
		cloud:       c,
		sockets:     map[frontend]io.Closer{},
		connections: map[*net.TCPConn]connection{},
		simulated:   map[*Connection]bool{},
	}
}

func (p *dataPlane) close() {
	p.mu.Lock()
	p.enabled = false
	p.setSockets(nil)
	p.wakeAt(time.Time{})
	for conn := range p.connections {
		p.cut(conn)
	}
	for conn := range p.simulated {
		conn.end(net.ErrClosed)
	}
	p.mu.Unlock()
	p.workers.Wait()
}

// reconcile must follow each change to the live world, outside the Cloud's lock.
func (p *dataPlane) reconcile() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.enabled && len(p.simulated) == 0 {
		return
	}
	c := p.cloud
	c.mu.Lock()
	p.wakeAt(c.nextTrafficChange())
	var wanted map[frontend]bool
	if p.enabled {
		wanted = c.traffic.current().frontends()
	}
	for conn, path := range p.connections {
		if c.checkConnection(path) != nil {
			p.cut(conn)
		}
	}
	for conn := range p.simulated {
		if err := c.checkConnection(conn.path); err != nil {
			conn.end(err)
		}
	}
	c.mu.Unlock()
	p.setSockets(wanted)
}

// wakeAt schedules the next reconcile, or none for the zero time.
func (p *dataPlane) wakeAt(when time.Time) {
	if p.timer != nil {
		p.timer.Stop()
	}
	if !when.IsZero() {
		p.timer = time.AfterFunc(time.Until(when), p.reconcile)
	}
}

func (p *dataPlane) cut(conn *net.TCPConn) {
	delete(p.connections, conn)
	_ = conn.SetLinger(0) // The client sees a reset, not an orderly end.
	_ = conn.Close()
}

func (p *dataPlane) setSockets(wanted map[frontend]bool) {
	for f, socket := range p.sockets {
		if wanted[f] {
			continue
		}
		if delete(p.sockets, f); socket != nil {
			_ = socket.Close()
		}
	}
	for f := range wanted {
		socket, reported := p.sockets[f]
		if socket != nil {
			continue
		}
		socket, err := p.open(f)
		if p.sockets[f] = socket; err != nil && !reported {
			slog.WarnContext(context.Background(), "The fake's data plane cannot listen", "err", err)
		}
	}
}

// pick chooses the VM for a new flow, or says why the flow does not get through.
func (p *dataPlane) pick(f frontend, client netip.AddrPort) (connection, error) {
	flow := f.flowFrom(client)
	d, err := p.cloud.decide(flow)
	if err != nil {
		return connection{}, err
	}
	key := client.String()
	if pinsClients(d.target.affinity) {
		key = flow.Source.String()
	}
	var chosen backend
	best := math.Inf(-1)
	for _, b := range d.backends {
		if score := b.score(key); score >= best {
			chosen, best = b, score
		}
	}
	path := connection{
		membership: chosen.membership, flow: flow,
		rule: refOf(d.rule.SelfLink), target: d.target.at, ruleID: d.rule.Id, vmID: chosen.instance.Id,
	}
	if d.target.tracks(flow.Protocol) {
		path.idleTimeout = d.target.idleTimeout
	}
	return path, d.checkAdmitted(chosen)
}

func hash(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	// FNV alone leaves the high bits nearly blind to the last bytes.
	const mixer = 0x9e3779b97f4a7c15
	sum := h.Sum64()
	return (sum ^ sum>>32) * mixer
}

// nextTrafficChange returns when traffic will next change without a write, or the
// zero time. It forgets the VMs that have drained.
func (c *Cloud) nextTrafficChange() time.Time {
	now := time.Now()
	c.traffic.catchUp(now)
	next := c.traffic.nextChange()
	for m, deadline := range c.draining {
		if !deadline.After(now) {
			delete(c.draining, m)
		} else if next.IsZero() || deadline.Before(next) {
			next = deadline
		}
	}
	return next
}

// frontends returns where the data plane should listen.
func (w *world) frontends() map[frontend]bool {
	wanted := map[frontend]bool{}
	// Most firewalls name one balancer's IP. Indexing those avoids trying each on every rule.
	byIP, general := map[netip.Addr][]*packetFilter{}, []*packetFilter(nil)
	for _, f := range w.filters {
		switch {
		case f.deny:
		case len(f.destinations) == 1 && f.destinations[0].IsSingleIP():
			byIP[f.destinations[0].Addr()] = append(byIP[f.destinations[0].Addr()], f)
		default:
			general = append(general, f)
		}
	}
	for ip, rules := range w.rules.byIP {
		if !embeddedIPv4(ip).IsLoopback() {
			continue
		}
		for _, at := range rules {
			rule := w.rules.get(at)
			addFrontends(wanted, ip, protocolOf(rule), portsOf(rule), slices.Concat(byIP[ip], general))
		}
	}
	return wanted
}

func addFrontends(
	wanted map[frontend]bool, ip netip.Addr, ruleProtocol string, ports portSet, filters []*packetFilter,
) {
	for _, f := range filters {
		for protocol, allowed := range f.ports {
			if (protocol != ruleProtocol && ruleProtocol != l3Default) || !f.coversDestination(ip) {
				continue
			}
			for _, s := range ports.intersect(allowed) {
				for offset := range min(s.high-s.low, maxSocketsPerSpan) {
					wanted[frontend{ip, protocol, s.low + offset}] = true
				}
				wanted[frontend{ip, protocol, s.high}] = true
			}
		}
	}
}
