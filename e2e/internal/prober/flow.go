package prober

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// probeTimeout is long, so that a busy machine is not mistaken for an outage.
const probeTimeout = 15 * time.Second

// A flow is one client of a target.
type flow struct {
	target Target
	// held keeps the connection from one probe to the next.
	held bool

	conn     net.Conn
	replies  *bufio.Reader
	sequence int
}

func (f *flow) String() string {
	age := "new"
	if f.held {
		age = "long-lived"
	}
	return fmt.Sprintf("%s %s flow to %s", age, f.target.Protocol, f.target.Address)
}

// probe returns the name of the back end that answered.
func (f *flow) probe(ctx context.Context) (string, error) {
	if f.conn == nil {
		dialer := net.Dialer{Timeout: probeTimeout}
		conn, err := dialer.DialContext(ctx, strings.ToLower(string(f.target.Protocol)), f.target.Address.String())
		if err != nil {
			return "", err
		}
		f.conn, f.replies = conn, bufio.NewReader(conn)
	}
	backend, err := f.exchange()
	if err != nil || !f.held {
		f.hangUp()
	}
	return backend, err
}

func (f *flow) exchange() (string, error) {
	f.sequence++
	request := fmt.Sprintf("probe-%d\n", f.sequence)
	if err := f.conn.SetDeadline(time.Now().Add(probeTimeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(f.conn, request); err != nil {
		return "", err
	}
	reply, err := f.replies.ReadString('\n')
	if err != nil {
		return "", err
	}
	backend, echo, _ := strings.Cut(reply, " ")
	if echo != request {
		return "", fmt.Errorf("sent %q and got %q", request, reply)
	}
	return backend, nil
}

func (f *flow) hangUp() {
	if f.conn == nil {
		return
	}
	if conn, ok := f.conn.(*net.TCPConn); ok {
		_ = conn.SetLinger(0) // Sockets in TIME_WAIT would use up the local ports.
	}
	_ = f.conn.Close()
	f.conn = nil
}
