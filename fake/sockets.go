package fake

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"time"
)

// acceptBackoff keeps a lack of file descriptors from becoming a busy loop.
const acceptBackoff = 10 * time.Millisecond

var httpRequestLine = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/1\.[01]\r?\n$`)

func (p *dataPlane) open(f frontend) (io.Closer, error) {
	at := Endpoint(f.ip, f.port)
	if f.protocol == udp {
		socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(at))
		if err != nil {
			return nil, fmt.Errorf("serving port %d: %w", f.port, err)
		}
		p.workers.Go(func() { p.answerDatagrams(f, socket) })
		return socket, nil
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return nil, fmt.Errorf("serving port %d: %w", f.port, err)
	}
	p.workers.Go(func() { p.acceptConnections(f, listener) })
	return listener, nil
}

func (p *dataPlane) acceptConnections(f frontend, listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			p.cloud.sleep(acceptBackoff, nil)
			continue
		}
		p.workers.Go(func() { p.serveConnection(f, conn) })
	}
}

func (p *dataPlane) serveConnection(f frontend, conn *net.TCPConn) {
	vm, ok := p.track(f, conn)
	if !ok {
		return
	}
	answerLines(conn, vm)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.connections, conn)
	_ = conn.Close()
}

// track picks a VM for a connection, or cuts it. Doing so under the lock means
// that no reconcile can fall between the choice and its record.
func (p *dataPlane) track(f frontend, conn *net.TCPConn) (vm string, ok bool) {
	client, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	p.mu.Lock()
	defer p.mu.Unlock()
	path, err := p.pick(f, client)
	if err != nil || !p.enabled {
		p.cut(conn)
		return "", false
	}
	p.connections[conn] = path
	return path.vm.name(), true
}

// answerLines plays the VM until the connection ends.
func answerLines(conn io.ReadWriter, vm string) {
	reader := bufio.NewReader(conn)
	for first := true; ; first = false {
		line, err := reader.ReadBytes('\n')
		if err != nil {
			return
		}
		if first && httpRequestLine.Match(line) {
			answerHTTP(conn, io.MultiReader(bytes.NewReader(line), reader), vm)
			return
		}
		if _, err := fmt.Fprintf(conn, "%s %s", vm, line); err != nil {
			return
		}
	}
}

func answerHTTP(w io.Writer, r io.Reader, vm string) {
	request, err := http.ReadRequest(bufio.NewReader(r))
	if err != nil {
		return
	}
	_, _ = io.Copy(io.Discard, request.Body) // Closing with unread data would reset the connection.
	const header = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
	_, _ = fmt.Fprintf(w, header+"%s\n", len(vm)+1, vm)
}
