package fake_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const patience = 30 * time.Second

// listen starts a data plane on IPs that depend on the process, so that runs do not collide.
func listen(t *testing.T, opts fake.Options) *harness {
	t.Helper()
	opts.ExternalRange = netip.MustParsePrefix(fmt.Sprintf("127.250.%d.0/24", os.Getpid()%256))
	opts.InternalRange = netip.MustParsePrefix(fmt.Sprintf("127.251.%d.0/24", os.Getpid()%256))
	h := start(t, opts)
	h.cloud.Listen()
	return h
}

type client struct {
	net.Conn

	replies *bufio.Reader
}

func (h *harness) tryDial(flow fake.Flow) (*client, error) {
	at := fake.Endpoint(flow.IP, flow.Port).String()
	conn, err := new(net.Dialer).DialContext(h.t.Context(), strings.ToLower(flow.Protocol), at)
	if err != nil {
		return nil, fmt.Errorf("dialling: %w", err)
	}
	h.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return &client{Conn: conn, replies: bufio.NewReader(conn)}, nil
}

func (h *harness) dial(flow fake.Flow) *client {
	h.t.Helper()
	c, err := h.tryDial(flow)
	if err != nil {
		h.t.Fatal(err)
	}
	return c
}

// vm returns the name of the VM that answers, or "" if the connection is cut.
func (c *client) vm() string {
	_, _ = io.WriteString(c, "ping\n")
	reply, _ := c.replies.ReadString('\n')
	return strings.TrimSuffix(reply, " ping\n")
}

// dialA opens a connection that a serves.
func (h *harness) dialA(flow fake.Flow) *client {
	h.t.Helper()
	h.cloud.SetProbeAnswer(only("a"))
	c := h.dial(flow)
	equal(h, c.vm(), "a")
	return c
}

func TestConnectionsSpreadUnlessPinned(t *testing.T) {
	h := listen(t, fake.Options{})
	flow := h.internal()
	distinctVMs := func() int {
		seen := map[string]bool{}
		for range 64 {
			seen[h.dial(flow).vm()] = true
		}
		return len(seen)
	}
	equal(h, distinctVMs(), 2)
	h.do(h.patchService(&compute.BackendService{SessionAffinity: "CLIENT_IP"}))
	equal(h, distinctVMs(), 1)
}

func TestUDPAndHTTP(t *testing.T) {
	h := listen(t, fake.Options{})
	web := h.external()
	h.do(
		h.removeFromPool("web", "b"),
		h.insertRule(poolRule("dns", "", "UDP", "")),
		h.Firewalls.Insert(project, allow("dns", "udp")),
	)
	equal(h, h.dial(fake.Flow{IP: h.flowTo("dns").IP, Protocol: "UDP", Port: 53}).vm(), "a")

	c := h.dial(web)
	_, _ = io.WriteString(c, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
	reply, err := io.ReadAll(c)
	if err != nil || !strings.HasPrefix(string(reply), "HTTP/1.1 200 OK") ||
		!strings.HasSuffix(string(reply), "\r\n\r\na\n") {
		t.Errorf("got %q, %v; want an HTTP answer from a", reply, err)
	}
}

func TestWhatCutsAConnection(t *testing.T) {
	for name, test := range map[string]struct {
		opts  fake.Options
		write func(*harness) write
		want  string
	}{
		"rule deleted": {
			write: func(h *harness) write { return h.ForwardingRules.Delete(project, region, "web") },
		},
		"its VM removed":     {write: func(h *harness) write { return h.removeFromPool("web", "a") }},
		"firewall deleted":   {write: func(h *harness) write { return h.Firewalls.Delete(project, "web") }},
		"target without VM":  {write: func(h *harness) write { return h.setTarget("targetPools/without") }},
		"target with VM":     {write: func(h *harness) write { return h.setTarget("targetPools/with") }, want: "a"},
		"another VM removed": {write: func(h *harness) write { return h.removeFromPool("web", "b") }, want: "a"},
		"VM turns unhealthy": {
			write: func(h *harness) write { return h.Firewalls.Delete(project, "web-probes") },
			want:  "a",
		},
		"target with VM, switched": {
			opts:  fake.Options{SetTargetCutsConnections: true},
			write: func(h *harness) write { return h.setTarget("targetPools/with") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := listen(t, test.opts)
			c := h.dialA(h.external())
			h.do(h.insertPool("with", "a"), h.insertPool("without", "b"), test.write(h))
			equal(h, c.vm(), test.want)
		})
	}
}

func TestSourceRangesApplyToTheSocketsClient(t *testing.T) {
	h := listen(t, fake.Options{})
	flow := h.external()
	h.do(h.Firewalls.Patch(project, "web", &compute.Firewall{SourceRanges: []string{"10.0.0.0/8"}}))
	if c, err := h.tryDial(flow); err == nil { // The reset may overtake the dial.
		equal(h, c.vm(), "")
	}
	h.do(h.Firewalls.Patch(project, "web", &compute.Firewall{SourceRanges: []string{"127.0.0.0/8"}}))
	h.dialA(flow)
	h.cloud.Close()
	if _, err := h.tryDial(flow); err == nil {
		t.Error("the balancer still listens after Close")
	}
}

func TestDraining(t *testing.T) {
	h := listen(t, fake.Options{})
	flow := h.internal()
	drainFor := func(seconds int64) write {
		return h.patchService(
			&compute.BackendService{ConnectionDraining: &compute.ConnectionDraining{DrainingTimeoutSec: seconds}})
	}
	c := h.dialA(flow)
	h.do(drainFor(1), h.removeFromGroup("nodes", "a"))
	_, err := c.replies.ReadByte()
	h.contains(fmt.Sprint(err), "connection reset")

	h.do(h.addToGroup("nodes", "a"))
	c = h.dialA(flow)
	h.do(drainFor(3600))
	removed := make(chan struct{})
	h.cloud.OnChange(func(fake.Call) { close(removed) })
	get(h, h.removeFromGroup("nodes", "a"))
	<-removed
	h.cloud.OnChange(nil)
	equal(h, []string{c.vm(), h.dial(flow).vm()}, []string{"a", "b"})
	h.do(h.patchService(&compute.BackendService{NullFields: []string{"Backends"}}))
	equal(h, c.vm(), "")
}
