package fake

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

var (
	errRuleDeleted   = errors.New("its forwarding rule was deleted")
	errVMStopped     = errors.New("its VM was stopped or deleted")
	errTargetChanged = errors.New("the target of its forwarding rule changed")
	errNotAdmitted   = errors.New("no firewall admits it")
	errVMLeft        = errors.New("its VM left the target")
)

// Connection is an open connection that needs no socket. It is cut by whatever
// would cut a real one.
type Connection struct {
	plane *dataPlane
	path  connection
	err   error // guarded by the plane's lock
}

// Connect opens a connection to one of the VMs that Route would name. Successive
// connections spread over them, unless the target has session affinity.
func (c *Cloud) Connect(flow Flow) (*Connection, error) {
	conn, err := c.plane.connect(flow)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flow.describe(), err)
	}
	return conn, nil
}

func (p *dataPlane) connect(flow Flow) (*Connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cloud.isClosed() {
		return nil, net.ErrClosed
	}
	if err := flow.checkFamily(); err != nil {
		return nil, err
	}
	p.clientPort++
	f := frontend{ip: flow.IP, protocol: flow.Protocol, port: flow.Port}
	path, err := p.pick(f, netip.AddrPortFrom(flow.Source, p.clientPort))
	if err != nil {
		return nil, err
	}
	conn := &Connection{plane: p, path: path}
	p.simulated[conn] = true
	p.cloud.mu.Lock()
	defer p.cloud.mu.Unlock()
	p.wakeAt(p.cloud.nextTrafficChange())
	return conn, nil
}

// VM returns the name of the VM that serves the connection.
func (c *Connection) VM() string { return c.path.vm.name() }

// Err returns nil while the connection is open, and then why it ended. It may be called from OnChange.
func (c *Connection) Err() error {
	c.plane.mu.Lock()
	defer c.plane.mu.Unlock()
	return c.err
}

// Close ends the connection, if it is open.
func (c *Connection) Close() {
	c.plane.mu.Lock()
	defer c.plane.mu.Unlock()
	c.end(net.ErrClosed)
}

func (c *Connection) end(why error) {
	if c.err == nil {
		c.err = why
		delete(c.plane.simulated, c)
	}
}

// checkConnection says why an open connection has lost its path. Health plays no part.
func (c *Cloud) checkConnection(conn connection) error {
	w := c.traffic.current()
	rule, vm := w.rules.get(conn.rule), c.live.instances.get(conn.vm)
	if rule == nil || rule.Id != conn.ruleID {
		return errRuleDeleted
	}
	if !isRunning(vm) || vm.Id != conn.vmID {
		return errVMStopped
	}
	t := c.reachableTarget(w, targetOf(rule))
	if t == nil || (t.at != conn.target && c.opts.SetTargetCutsConnections) {
		return errTargetChanged
	}
	if !w.chainFor(conn.flow).admits(vm) {
		return errNotAdmitted
	}
	isMember := slices.ContainsFunc(t.members, func(m membership) bool { return m.vm == conn.vm })
	isDraining := t.tracks(conn.flow.Protocol) && c.isDraining(t, conn.vm)
	if !isMember && !isDraining {
		return errVMLeft
	}
	return nil
}
