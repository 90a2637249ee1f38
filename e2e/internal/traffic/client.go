package traffic

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"
)

// A Dialer is a place from which to connect.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Answer says which server answered, and where it saw the request come from.
type Answer struct {
	Server string
	Peer   netip.Addr
}

// Conn is a TCP connection or a UDP flow to a Server.
type Conn struct {
	net.Conn

	lines *bufio.Reader
	// seenPort is the source port that the server last saw.
	seenPort uint16
}

// Dial connects over "tcp" or "udp".
func Dial(ctx context.Context, from Dialer, network string, to netip.AddrPort, timeout time.Duration) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := from.DialContext(ctx, network, to.String())
	if err != nil {
		return nil, err
	}
	// Closing resets. IPVS forgets such a connection after 10 s, and one in TIME_WAIT only after 120 s.
	if stream, ok := conn.(*net.TCPConn); ok {
		if err := stream.SetLinger(0); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return &Conn{Conn: conn, lines: bufio.NewReader(conn)}, nil
}

// Ask says hello on a connection of its own.
func Ask(ctx context.Context, from Dialer, network string, to netip.AddrPort, timeout time.Duration) (Answer, error) {
	conn, err := Dial(ctx, from, network, to, timeout)
	if err != nil {
		return Answer{}, err
	}
	defer conn.Close()
	return conn.Ask(timeout)
}

// Ask says hello, and waits for the answer.
func (c *Conn) Ask(timeout time.Duration) (Answer, error) {
	if err := c.Send(Hello); err != nil {
		return Answer{}, err
	}
	return c.Receive(timeout)
}

// Send sends a request.
func (c *Conn) Send(request Request) error {
	_, err := fmt.Fprintln(c, request)
	return err
}

// Finish closes a TCP connection with a FIN, as most clients do.
func (c *Conn) Finish() error {
	if stream, ok := c.Conn.(*net.TCPConn); ok {
		return errors.Join(stream.SetLinger(-1), c.Close())
	}
	return c.Close()
}

// CloseWrite half-closes a TCP connection.
func (c *Conn) CloseWrite() error {
	stream, ok := c.Conn.(*net.TCPConn)
	if !ok {
		return errors.ErrUnsupported
	}
	return stream.CloseWrite()
}

// Receive waits for an answer.
func (c *Conn) Receive(timeout time.Duration) (Answer, error) {
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return Answer{}, err
	}
	for {
		line, err := c.lines.ReadString('\n')
		if err != nil {
			return Answer{}, err
		}
		if server, peer, isAnswer := strings.Cut(strings.TrimSpace(line), " "); isAnswer {
			address, err := netip.ParseAddrPort(peer)
			c.seenPort = address.Port()
			return Answer{Server: server, Peer: address.Addr()}, err
		}
	}
}
