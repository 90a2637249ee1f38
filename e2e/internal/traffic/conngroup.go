package traffic

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// ConnGroupOptions describes a ConnGroup.
type ConnGroupOptions struct {
	// From is used in turn.
	From []Dialer
	To   netip.AddrPort
	Size int
	// Each connection asks every Interval, and is lost if an answer takes longer than Timeout.
	Interval, Timeout time.Duration
}

// ConnGroup is keep-alive connections in use. One that fails is never reopened.
type ConnGroup struct {
	members []*member
	stop    context.CancelFunc
	running sync.WaitGroup
}

type member struct {
	conn    *Conn
	timeout time.Duration

	mu   sync.Mutex
	lost error
}

// DialGroup opens the connections, and keeps them busy until Close.
func DialGroup(ctx context.Context, opts ConnGroupOptions) (*ConnGroup, error) {
	ctx, stop := context.WithCancel(ctx)
	c := &ConnGroup{stop: stop}
	for i := range opts.Size {
		conn, err := Dial(ctx, opts.From[i%len(opts.From)], "tcp", opts.To, opts.Timeout)
		if err == nil {
			c.members = append(c.members, &member{conn: conn, timeout: opts.Timeout})
			err = c.members[i].ask()
		}
		if err != nil {
			c.Close()
			return nil, fmt.Errorf("open connection %d of %d: %w", i+1, opts.Size, err)
		}
	}
	for i, m := range c.members {
		c.running.Go(func() {
			// Spread out, so that some request is in flight at any event.
			for pause := opts.Interval * time.Duration(i) / time.Duration(opts.Size); ; pause = opts.Interval {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
				}
				if m.ask() != nil {
					return
				}
			}
		})
	}
	return c, nil
}

func (m *member) ask() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lost == nil {
		_, m.lost = m.conn.Ask(m.timeout)
	}
	return m.lost
}

// Lost asks once more on every connection, and returns why each lost one was lost.
func (c *ConnGroup) Lost() []error {
	var asking sync.WaitGroup
	results := make([]error, len(c.members))
	for i, m := range c.members {
		asking.Go(func() { results[i] = m.ask() })
	}
	asking.Wait()
	var lost []error
	for _, err := range results {
		if err != nil {
			lost = append(lost, err)
		}
	}
	return lost
}

// Renumbered returns the number of connections whose server sees another source
// port than their client chose.
func (c *ConnGroup) Renumbered() int {
	count := 0
	for _, m := range c.members {
		m.mu.Lock()
		if local, ok := m.conn.LocalAddr().(*net.TCPAddr); ok && local.Port != int(m.conn.seenPort) {
			count++
		}
		m.mu.Unlock()
	}
	return count
}

// Close closes the connections.
func (c *ConnGroup) Close() {
	c.stop()
	for _, m := range c.members {
		_ = m.conn.Close()
	}
	c.running.Wait()
}
