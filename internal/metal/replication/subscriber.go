package replication

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// queueLength is about a minute of rounds. A subscriber that falls further behind starts again from a snapshot.
	queueLength = 512
	// writeTimeout leaves a peer time to apply a large snapshot.
	writeTimeout = 30 * time.Second
	// maxConnections bounds what strangers can make the agent hold during their handshakes.
	maxConnections = 256
)

// subscriber is a peer that follows this director. The publisher's mutex guards its fields.
type subscriber struct {
	name  string
	queue chan []byte
	drop  context.CancelCauseFunc
	// started says that it has been sent a snapshot. Changes are of no use before that.
	started bool
	// joined and acknowledged are marks.
	joined, acknowledged time.Duration
}

func (s *subscriber) send(frames []byte) {
	select {
	case s.queue <- frames:
	default:
		s.drop(errors.New("it has fallen too far behind"))
	}
}

func (p *publisher) accept(ctx context.Context, listener net.Listener, credentials *Credentials) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	slots := make(chan struct{}, maxConnections)
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			sleep.For(ctx, retryInterval)
			continue
		}
		select {
		case slots <- struct{}{}:
			serving.Go(func() {
				err := p.serve(ctx, conn, credentials)
				klog.FromContext(ctx).V(1).Info("A stream has ended", "peer", conn.RemoteAddr(), "cause", err)
				<-slots
			})
		default:
			_ = conn.Close()
		}
	}
}

func (p *publisher) serve(ctx context.Context, plain net.Conn, credentials *Credentials) error {
	ctx, drop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer drop(nil)
	running.Go(func() {
		<-ctx.Done()
		_ = plain.Close()
	})
	config, err := credentials.load()
	if err != nil {
		return err
	}
	conn := tls.Server(plain, config)
	if err := handshake(ctx, conn); err != nil {
		return err
	}

	host, _, _ := net.SplitHostPort(plain.RemoteAddr().String())
	s := &subscriber{name: host, queue: make(chan []byte, queueLength), drop: drop, joined: time.Since(p.epoch)}
	p.mu.Lock()
	p.subscribers[s], p.wantSnapshot = true, true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.subscribers, s)
	}()
	running.Go(func() { drop(p.readAnswers(conn, s)) })
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case frames := <-s.queue:
			if err := write(conn, frames); err != nil {
				return err
			}
		}
	}
}

func (p *publisher) readAnswers(conn net.Conn, s *subscriber) error {
	for {
		f, err := read(conn, silenceTimeout)
		switch {
		case err != nil:
			return err
		case f.kind == frameAck:
			p.mu.Lock()
			s.acknowledged = min(f.mark, time.Since(p.epoch))
			p.mu.Unlock()
		case f.kind == frameResend:
			p.requestSnapshot()
		default:
			return fmt.Errorf("the follower sent a frame of kind %d", f.kind)
		}
	}
}

func handshake(ctx context.Context, conn *tls.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	return conn.HandshakeContext(ctx)
}

func read(conn net.Conn, timeout time.Duration) (frame, error) {
	if err := conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return frame{}, err
	}
	return readFrame(conn)
}

func write(conn net.Conn, frames []byte) error {
	if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	_, err := conn.Write(frames)
	return err
}
