//go:build linux

package drill

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// askInterval is how often a talking connection asks.
	askInterval = 2 * time.Second
	// answerTimeout outlasts TCP's back-off after any gap that a move leaves.
	answerTimeout = 15 * time.Second
	// concurrentDials stays within a pod's backlog.
	concurrentDials = 32
)

// Shape is the size of a load.
type Shape struct {
	// Connections are held open. Every other one only waits for its pod to speak.
	Connections int
	// Rate is the number of short connections that come and go in a second.
	Rate int
}

// Load is traffic to one address. Its methods are not safe for concurrent use.
type Load struct {
	site *Site
	to   netip.AddrPort
	held []*heldConn
	// next is the held connection that Renew replaces first.
	next int

	short, failed atomic.Int64
	stop          context.CancelFunc
	running       sync.WaitGroup
}

type heldConn struct {
	from  traffic.Dialer
	waits bool

	mu   sync.Mutex
	conn *traffic.Conn
	lost error
}

// StartLoad returns once the held connections are open. Close the load when done.
func (s *Site) StartLoad(ctx context.Context, to netip.AddrPort, shape Shape) (*Load, error) {
	l := &Load{site: s, to: to}
	ctx, l.stop = context.WithCancel(ctx)
	for i := range shape.Connections {
		l.held = append(l.held, &heldConn{from: s.Clients[i/2%len(s.Clients)], waits: i%2 == 1})
	}
	if err := l.open(ctx, l.held); err != nil {
		l.Close()
		return nil, err
	}
	for i, h := range l.held {
		if !h.waits {
			// Spread out, so that some request is in flight at any moment.
			l.running.Go(func() { h.talk(ctx, askInterval*time.Duration(i)/time.Duration(len(l.held))) })
		}
	}
	if shape.Rate > 0 {
		l.running.Go(func() { l.churn(ctx, shape.Rate) })
	}
	return l, nil
}

func (l *Load) open(ctx context.Context, conns []*heldConn) error {
	var group errgroup.Group
	group.SetLimit(concurrentDials)
	for _, h := range conns {
		group.Go(func() error { return h.open(ctx, l.to) })
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("open a connection: %w", err)
	}
	return nil
}

func (h *heldConn) open(ctx context.Context, to netip.AddrPort) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conn != nil {
		_ = h.conn.Close()
	}
	h.conn, h.lost = traffic.Dial(ctx, h.from, "tcp", to, answerTimeout)
	if h.lost == nil {
		_, h.lost = h.conn.Ask(answerTimeout)
	}
	if h.lost == nil && h.waits {
		h.lost = h.conn.Send(traffic.Wait)
	}
	return h.lost
}

func (h *heldConn) talk(ctx context.Context, offset time.Duration) {
	for pause := offset; sleep.For(ctx, pause); pause = askInterval {
		_ = h.check() // The connection remembers its loss.
	}
}

// check asks on a talking connection, and takes the answer that a waiting one has been woken for.
func (h *heldConn) check() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.lost != nil:
	case h.waits:
		if _, h.lost = h.conn.Receive(answerTimeout); h.lost == nil {
			h.lost = h.conn.Send(traffic.Wait)
		}
	default:
		_, h.lost = h.conn.Ask(answerTimeout)
	}
	return h.lost
}

// churn goes by the clock, so that a slow answer does not lower the rate.
func (l *Load) churn(ctx context.Context, rate int) {
	start := time.Now()
	for started := 0; sleep.For(ctx, 10*time.Millisecond); {
		for ; started < int(time.Since(start).Seconds()*float64(rate)); started++ {
			from := l.site.Clients[started%len(l.site.Clients)]
			l.running.Go(func() {
				conn, err := traffic.Dial(ctx, from, "tcp", l.to, answerTimeout)
				if err == nil {
					_, err = conn.Ask(answerTimeout)
					err = errors.Join(err, conn.Finish())
				}
				l.short.Add(1)
				if err != nil && ctx.Err() == nil {
					l.failed.Add(1)
				}
			})
		}
	}
}

// Renew replaces a number of the held connections with new ones.
func (l *Load) Renew(ctx context.Context, count int) error {
	var chosen []*heldConn
	for range min(count, len(l.held)) {
		chosen, l.next = append(chosen, l.held[l.next]), (l.next+1)%len(l.held)
	}
	return l.open(ctx, chosen)
}

// Outcome is what became of a load's connections since the last check.
type Outcome struct {
	// Lost has the error of each held connection that was lost.
	Lost []error
	// Short counts the short connections, and Failed those of them that got no answer.
	Short, Failed int
}

// Check has the pods speak first on the waiting connections, and asks on the others. It replaces those that are lost.
func (l *Load) Check(ctx context.Context) (Outcome, error) {
	for _, pod := range l.site.Pods {
		pod.Wake()
	}
	errs := make([]error, len(l.held))
	var checking sync.WaitGroup
	for i, h := range l.held {
		checking.Go(func() { errs[i] = h.check() })
	}
	checking.Wait()
	outcome := Outcome{Short: int(l.short.Swap(0)), Failed: int(l.failed.Swap(0))}
	var lost []*heldConn
	for i, err := range errs {
		if err != nil {
			outcome.Lost, lost = append(outcome.Lost, err), append(lost, l.held[i])
		}
	}
	return outcome, l.open(ctx, lost)
}

// Close ends the load.
func (l *Load) Close() {
	l.stop()
	l.running.Wait()
	for _, h := range l.held {
		if h.conn != nil {
			_ = h.conn.Close()
		}
	}
}
