package fake

import (
	"fmt"
	"maps"
	"math"
	"net"
	"net/netip"
	"time"
)

// flowSweepInterval is how often a socket forgets the flows that have gone idle.
const flowSweepInterval = time.Minute

// A trackedFlow is a client's entry in a balancer's connection tracking table.
type trackedFlow struct {
	path    connection
	expires time.Time
}

func (p *dataPlane) answerDatagrams(f frontend, socket *net.UDPConn) {
	payload := make([]byte, math.MaxUint16)
	flows := map[netip.AddrPort]trackedFlow{}
	swept := time.Now()
	for {
		n, client, err := socket.ReadFromUDPAddrPort(payload)
		if err != nil {
			return
		}
		now := time.Now()
		if now.Sub(swept) > flowSweepInterval {
			maps.DeleteFunc(flows, func(_ netip.AddrPort, flow trackedFlow) bool { return now.After(flow.expires) })
			swept = now
		}
		path := flows[client].path
		if now.After(flows[client].expires) || !p.cloud.keepsDraining(path) {
			path, err = p.pick(f, client)
		}
		if err != nil {
			delete(flows, client)
			continue
		}
		if path.idleTimeout > 0 {
			flows[client] = trackedFlow{path: path, expires: now.Add(path.idleTimeout)}
		}
		_, _ = socket.WriteToUDPAddrPort(fmt.Appendf(nil, "%s %s", path.vm.name(), payload[:n]), client)
	}
}

// keepsDraining reports whether a flow stays on a VM that new flows no longer reach. Any
// other datagram is balanced afresh, since UDP does not persist on an unhealthy VM.
func (c *Cloud) keepsDraining(path connection) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.draining[path.membership].After(time.Now()) && c.checkConnection(path) == nil
}
