// Package traffic is the bare-metal lab's workload: a server that says who it
// is and whom it sees, and clients that notice every lost connection.
package traffic

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Request is one line. Each is answered by one line with an Answer.
type Request string

// The requests that a Server knows.
const (
	// Hello is answered at once.
	Hello Request = "hello"
	// Bulk is answered at once, after enough empty lines to fill several packets.
	Bulk Request = "bulk"
	// Slow is answered after Release.
	Slow Request = "slow"
	// Download is like Slow, but empty lines keep coming meanwhile.
	Download Request = "download"
	// Wait is answered at the next Wake.
	Wait Request = "wait"
	// Stream is never answered: data keeps coming until the client closes.
	Stream Request = "stream"
)

// Server answers over TCP and UDP.
type Server struct {
	name     string
	stop     context.CancelFunc
	running  sync.WaitGroup
	released chan struct{}
	waiting  atomic.Int64
	woken    atomic.Pointer[chan struct{}]
}

// Serve answers under a name until Close, which closes both sockets.
func Serve(ctx context.Context, name string, listener net.Listener, packets net.PacketConn) *Server {
	ctx, stop := context.WithCancel(ctx)
	s := &Server{name: name, stop: stop, released: make(chan struct{})}
	s.woken.Store(new(make(chan struct{})))
	s.running.Go(func() {
		<-ctx.Done()
		_, _ = listener.Close(), packets.Close()
	})
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.running.Go(func() { s.converse(ctx, conn) })
		}
	})
	s.running.Go(func() {
		for request := make([]byte, 64); ; {
			_, peer, err := packets.ReadFrom(request)
			if err != nil {
				return
			}
			_, _ = packets.WriteTo(s.answer(peer), peer) // The client notices.
		}
	})
	return s
}

func (s *Server) answer(peer net.Addr) []byte { return fmt.Appendf(nil, "%s %s\n", s.name, peer) }

func (s *Server) converse(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		request := Request(lines.Text())
		switch request {
		case Hello:
		case Bulk:
			_, _ = conn.Write(bytes.Repeat([]byte("\n"), 16<<10)) // The answer's write fails too.
		case Wait:
			select {
			case <-ctx.Done():
			case <-*s.woken.Load():
			}
		case Stream:
			for data, err := make([]byte, 256<<10), error(nil); err == nil; {
				_, err = conn.Write(data)
			}
		default:
			s.awaitRelease(ctx, conn, request)
		}
		if _, err := conn.Write(s.answer(conn.RemoteAddr())); err != nil {
			return
		}
		if request == Download {
			<-ctx.Done() // A FIN from this side too would lead to TIME_WAIT.
		}
	}
}

func (s *Server) awaitRelease(ctx context.Context, conn net.Conn, request Request) {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.released:
			return
		case <-time.After(100 * time.Millisecond):
			if request == Download {
				_, _ = fmt.Fprintln(conn) // The answer's write fails too.
			}
		}
	}
}

// Waiting returns the number of requests that wait for Release.
func (s *Server) Waiting() int { return int(s.waiting.Load()) }

// Release lets slow requests and downloads finish. Call it once.
func (s *Server) Release() { close(s.released) }

// Wake answers the Wait requests that have arrived.
func (s *Server) Wake() { close(*s.woken.Swap(new(make(chan struct{})))) }

// Close ends the server and its connections.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}
