// Package probe asks API servers whether they are ready.
package probe

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

const (
	// answerTimeout allows for a busy API server. Its kernel still acknowledges packets, so
	// the shorter silenceTimeout detects a dead host. That one allows for two lost packets.
	answerTimeout  = 3 * time.Second
	silenceTimeout = 700 * time.Millisecond
	maxBody        = 64 << 10
)

// State is what a probe found.
type State string

// The states.
const (
	// Unknown has not been probed yet.
	Unknown State = ""
	Ready   State = "ready"
	// Listening accepts connections, and there is no CA yet to ask it more.
	Listening State = "listening"
	// NotReady fails, shuts down or refuses connections. Its open ones may still finish.
	NotReady State = "not ready"
	// Unreachable is a host that acknowledges no packets. Its open connections are lost.
	Unreachable State = "unreachable"
)

// Result is the outcome of one probe.
type Result struct {
	State State
	Cause string
	// Certificate is the back end's, if it was verified.
	Certificate *x509.Certificate
}

// Credentials verify a back end, and identify us where anonymous requests are off.
type Credentials struct {
	TLS   *tls.Config
	Token string
}

// Prober keeps one connection to one back end. http.Transport would hide a
// silent host behind its own retry on a new connection.
type Prober struct {
	Backend netip.AddrPort

	credentials *Credentials
	conn        *tls.Conn
	reader      *bufio.Reader
}

// Close drops the connection.
func (p *Prober) Close() {
	if p.conn != nil {
		_ = p.conn.NetConn().Close() // Nothing was left to send.
		p.conn = nil
	}
}

// Probe asks /readyz. With nil credentials it only connects.
func (p *Prober) Probe(ctx context.Context, credentials *Credentials) Result {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if credentials != p.credentials {
		p.Close()
		p.credentials = credentials
	}
	reused := p.conn != nil
	result, err := p.ask(ctx)
	// A server may close an idle connection at any time.
	if err != nil && reused && !silent(err) && ctx.Err() == nil {
		p.Close()
		result, err = p.ask(ctx)
	}
	if err == nil {
		return result
	}
	p.Close()
	if silent(err) {
		return Result{State: Unreachable, Cause: err.Error()}
	}
	return Result{State: NotReady, Cause: err.Error()}
}

func silent(err error) bool {
	return errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH)
}

func (p *Prober) ask(ctx context.Context) (Result, error) {
	if p.conn == nil {
		dialer := net.Dialer{Control: setUserTimeout}
		conn, err := dialer.DialContext(ctx, "tcp", p.Backend.String())
		if err != nil {
			return Result{}, err
		}
		if p.credentials == nil {
			return Result{State: Listening}, conn.Close()
		}
		config := p.credentials.TLS.Clone()
		config.ServerName = p.Backend.Addr().String()
		p.conn = tls.Client(conn, config)
		p.reader = bufio.NewReader(p.conn)
	}
	conn := p.conn.NetConn()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"https://"+p.Backend.String()+"/readyz", http.NoBody)
	if err != nil {
		return Result{}, err
	}
	if token := p.credentials.Token; token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if err := request.Write(p.conn); err != nil {
		return Result{}, err
	}
	response, err := http.ReadResponse(p.reader, request)
	if err != nil {
		return Result{}, err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, io.LimitReader(response.Body, maxBody)); err != nil {
		return Result{}, err
	}
	result := Result{State: Ready, Certificate: p.conn.ConnectionState().PeerCertificates[0]}
	if response.StatusCode != http.StatusOK {
		result.State, result.Cause = NotReady, fmt.Sprintf("/readyz answers %d", response.StatusCode)
	}
	return result, nil
}
