// Package replication keeps a copy of each director's flows in the kernels of the other directors.
//
// Every director follows every other one, over TCP with mutual TLS. The one that is followed sends a snapshot of the
// flows of the VIPs that it holds, and then their changes. A new snapshot mends whatever was missed, so that a
// restart, an overflow and a healed partition all take the same path. Neither side keeps state beyond the kernel's.
package replication

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

const (
	// silenceTimeout ends a stream whose other side has sent nothing. Both send something every second.
	silenceTimeout = 5 * time.Second
	heartbeat      = time.Second
)

// Store is the flows in this host's kernel. It must be safe for concurrent use.
type Store interface {
	// Held returns the VIPs that the host has now.
	Held() ([]netip.Addr, error)
	// List returns the lasting flows, copies included.
	List() (map[flow.ID]flow.Flow, error)
	// Changes visits the flows that have changed since its last call, in order. It can return flow.ErrMissed.
	Changes(visit func(flow.Flow)) error
	// Admits reports whether a peer may write a flow.
	Admits(flow.Flow) bool
	// Write deletes the closed flows, and creates or replaces the others. No ID is in the list twice.
	Write([]flow.Flow) error
	Close() error
}

// Source is a data plane whose flows can be replicated.
type Source interface {
	OpenStore() (Store, error)
}

// Dialer connects to a peer.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Options configures a Replicator.
type Options struct {
	Store       Store
	Listener    net.Listener
	Dial        Dialer
	Credentials *Credentials
	// OnCaughtUp is called after each snapshot that a peer has sent.
	OnCaughtUp func()
}

// Replicator is both sides of replication on one director. It is safe for concurrent use.
type Replicator struct {
	opts      Options
	publisher *publisher
	stop      context.CancelFunc
	running   sync.WaitGroup

	mu        sync.Mutex
	followers map[netip.AddrPort]*follower
}

// Start serves the peers that connect, until Close. The replicator owns the store and the listener.
func Start(ctx context.Context, opts Options) *Replicator {
	r := &Replicator{opts: opts, publisher: newPublisher(opts.Store), followers: map[netip.AddrPort]*follower{}}
	ctx, r.stop = context.WithCancel(ctx)
	r.running.Go(func() { r.publisher.run(ctx) })
	r.running.Go(func() { r.publisher.accept(ctx, opts.Listener, opts.Credentials) })
	return r
}

// Close ends all streams, and leaves the copies in the kernel.
func (r *Replicator) Close() error {
	r.stop()
	r.mu.Lock()
	for _, f := range r.followers {
		f.stop()
	}
	r.mu.Unlock()
	r.running.Wait()
	return r.opts.Store.Close()
}

// Follow sets the peers whose flows this director keeps copies of. It follows them until ctx ends, or Close.
func (r *Replicator) Follow(ctx context.Context, peers []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for peer, f := range r.followers {
		if !slices.Contains(peers, peer) {
			f.stop()
			delete(r.followers, peer)
		}
	}
	for _, peer := range peers {
		if r.followers[peer] == nil {
			ctx, stop := context.WithCancel(ctx)
			f := &follower{peer: peer, opts: r.opts, stop: stop}
			r.followers[peer] = f
			r.running.Go(func() { f.run(ctx) })
		}
	}
}

// CaughtUp reports whether this director has the flows of VIPs that move
// together: their holder has sent a snapshot, and is still connected. Without peers it has.
func (r *Replicator) CaughtUp(vips []netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.followers {
		if covered := f.state().covered; slices.ContainsFunc(vips, func(vip netip.Addr) bool { return covered[vip] }) {
			return true
		}
	}
	return len(r.followers) == 0 || len(vips) == 0
}

// Flush returns once every connected peer has every flow that was open at the call. For a few
// seconds afterwards, changes are sent at once. It fails if there are peers, and none is connected.
func (r *Replicator) Flush(ctx context.Context) error {
	r.mu.Lock()
	hasPeers := len(r.followers) > 0
	r.mu.Unlock()
	return r.publisher.flush(ctx, hasPeers)
}

// Status is the state of replication at one moment.
type Status struct {
	// Peers counts the directors that this one follows, and Connected those of them that it hears from.
	Peers, Connected int
	// Lag is the age of the oldest change that a connected peer may lack.
	Lag time.Duration
	// Snapshots counts those that were sent, and Refused the flows from peers that lead to no known endpoint.
	Snapshots uint64
	Refused   int
	// Err has a line for each thing that is not in order.
	Err error
}

// Status returns the current state.
func (r *Replicator) Status() Status {
	status := r.publisher.status()
	r.mu.Lock()
	defer r.mu.Unlock()
	status.Peers = len(r.followers)
	for _, peer := range slices.SortedFunc(maps.Keys(r.followers), netip.AddrPort.Compare) {
		state := r.followers[peer].state()
		status.Refused += state.refused
		if state.connected {
			status.Connected++
		}
		if state.err != nil {
			status.Err = errors.Join(status.Err, fmt.Errorf("copy the connections of %s: %w", peer, state.err))
		}
	}
	return status
}

func setOf(vips []netip.Addr) map[netip.Addr]bool {
	set := make(map[netip.Addr]bool, len(vips))
	for _, vip := range vips {
		set[vip] = true
	}
	return set
}
