package replication

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	dialTimeout   = time.Second
	retryInterval = 250 * time.Millisecond
	// firstFrameTimeout allows for the pause that a peer keeps between two large snapshots.
	firstFrameTimeout = 30 * time.Second
)

// follower keeps a stream from one peer.
type follower struct {
	peer netip.AddrPort
	opts Options
	stop context.CancelFunc

	mu      sync.Mutex
	current followerState
}

type followerState struct {
	connected bool
	// covered holds the VIPs of the peer's latest snapshot. It is never changed in place.
	covered map[netip.Addr]bool
	refused int
	err     error
}

func (f *follower) state() followerState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

func (f *follower) setState(state followerState) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current = state
}

func (f *follower) run(ctx context.Context) {
	for ok := true; ok; ok = sleep.For(ctx, retryInterval) {
		err := f.follow(ctx)
		// The addresses in a network error include a port that differs each time.
		if failure, isNetwork := errors.AsType[*net.OpError](err); isNetwork {
			err = failure.Err
		}
		f.setState(followerState{err: err})
	}
}

func (f *follower) follow(ctx context.Context) error {
	config, err := f.opts.Credentials.load()
	if err != nil {
		return err
	}
	dialCtx, cancelDial := context.WithTimeout(ctx, dialTimeout)
	defer cancelDial()
	plain, err := f.opts.Dial(dialCtx, "tcp", f.peer.String())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		<-ctx.Done()
		_ = plain.Close()
	})
	conn := tls.Client(plain, config)
	if err := handshake(ctx, conn); err != nil {
		return err
	}

	var applied atomic.Int64
	acknowledge := func() error {
		return write(conn, frame{kind: frameAck, mark: time.Duration(applied.Load())}.appendTo(nil))
	}
	// The peer must hear from us also while a large snapshot is being applied.
	running.Go(func() {
		for sleep.For(ctx, heartbeat) {
			_ = acknowledge() // The next read fails too.
		}
	})
	copies := newReplica(f.opts.Store)
	for timeout := firstFrameTimeout; ; timeout = silenceTimeout {
		received, err := read(conn, timeout)
		if err != nil {
			return err
		}
		resend, err := copies.apply(received)
		if err == nil && resend {
			err = write(conn, frame{kind: frameResend}.appendTo(nil))
		}
		if err == nil && received.kind == frameMark && copies.fault == nil {
			applied.Store(int64(received.mark))
			err = acknowledge()
		}
		if err != nil {
			return err
		}
		f.setState(followerState{true, copies.covered, len(copies.refused), copies.fault})
		if received.kind == frameEnd {
			f.opts.OnCaughtUp()
		}
	}
}
