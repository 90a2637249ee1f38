//go:build linux

package metal_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// routed is a site whose directors each have a subnet of their own behind FRR, and no segment in common for VIPs.
type routed struct {
	*cluster
	router  *metal.Router
	uplinks map[*metal.Director]netlab.Port
	birds   map[*metal.Director]*metal.Program
}

const bgpPassword = `p4ssw;rd}#\`

// file has eBGP with a password for IPv4, over two hops for the third director, and iBGP for IPv6.
func (*routed) file(ipv6Settings string) string {
	bfd := "true"
	if !*targets {
		bfd = "{interval: 500ms}"
	}
	var peers strings.Builder
	for n := 1; n <= 3; n++ {
		address := fmt.Sprintf("198.18.%d.1", n)
		if n == 3 {
			address = "198.19.0.1, multihop: true"
		}
		fmt.Fprintf(&peers, `
    - {name: tor%d, directors: name=director%[1]d, asn: 64500, address: %s, bfd: %s, passwordKey: tor}
    - {name: tor%[1]d.v6, directors: name=director%[1]d, asn: 64500, localASN: 64500,
       address: "2001:db8:%[1]d::1"%[4]s}`,
			n, address, bfd, ipv6Settings)
	}
	return `pools:
  - name: routed
    addresses: [203.0.113.10-203.0.113.99, "2001:db8:f00::/120"]
    announce: bgp
    communities: ["64512:100", "64512:1:2"]
    localPreference: 250
bgp:
  asn: 64512
  peers:` + peers.String() + `
vrrp:
  interface: eth1
  unicastPeers: [198.18.1.2, 198.18.2.2, 198.18.3.2]`
}

func (r *routed) prepare(t *testing.T, c *cluster) string {
	var err error
	r.cluster = c
	r.router, err = c.AddRouter(t.Context())
	must(t, err)
	var bgp, ipv4, ipv6 strings.Builder
	bgp.WriteString("router bgp 64500\n bgp router-id 192.0.2.254\n")
	bgp.WriteString(" no bgp ebgp-requires-policy\n no bgp default ipv4-unicast\n")
	for i, d := range c.Directors {
		rack, v4, v6 := fmt.Sprint("rack", i+1), fmt.Sprintf("198.18.%d.", i+1), fmt.Sprintf("2001:db8:%d::", i+1)
		_, err := c.Network().Plug(r.router.Host, rack, rack, v4+"1/24", v6+"1/64")
		must(t, err)
		r.uplinks[d], err = c.Network().Plug(d.Host, "eth1", rack, v4+"2/24", v6+"2/64")
		must(t, err)
		run(t, d.Host, "ip route add 198.18.0.0/15 via "+v4+"1")
		run(t, d.Host, "ip route add 2001:db8:ff::/64 via "+v6+"1")
		fmt.Fprintf(&bgp, " neighbor %s2 remote-as 64512\n neighbor %s2 remote-as 64500\n", v4, v6)
		fmt.Fprintf(&bgp, " neighbor %s2 passive\n neighbor %s2 passive\n", v4, v6)
		if i == 2 {
			fmt.Fprintf(&bgp, " neighbor %s2 ebgp-multihop 2\n neighbor %[1]s2 update-source 198.19.0.1\n", v4)
		}
		fmt.Fprintf(&bgp, " neighbor %s2 bfd profile fast\n neighbor %[1]s2 password %s\n", v4, bgpPassword)
		fmt.Fprintf(&ipv4, "  neighbor %s2 activate\n", v4)
		fmt.Fprintf(&ipv6, "  neighbor %s2 activate\n", v6)

		// Calico's BIRD has this port on every node.
		calico, err := d.Listen(t.Context(), 179)
		must(t, err)
		t.Cleanup(func() { _ = calico.Close() })
	}
	fmt.Fprintf(&bgp, " address-family ipv4 unicast\n%s exit-address-family\n", &ipv4)
	fmt.Fprintf(&bgp, " address-family ipv6 unicast\n%s exit-address-family\n", &ipv6)
	dir, err := os.MkdirTemp("", "frr") //nolint:usetesting // FRR's user cannot enter the test's folder.
	must(t, errors.Join(err, os.Chmod(dir, 0o777)))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// BIRD sends multihop BFD with the host's default TTL, and FRR expects 255.
	const bfd = "bfd\n profile fast\n  receive-interval 100\n  transmit-interval 100\n  minimum-ttl 60\n"
	must(t, r.router.StartFRR(bounded(t), dir, bfd, bgp.String()))
	must(t, metal.WriteFile(c.Path("bgp-passwords", "tor"), []byte(bgpPassword+"\n")))
	return r.file("")
}

func (r *routed) startBird(t *testing.T, d *metal.Director) {
	var err error
	r.birds[d], err = d.StartBird(t.Context())
	must(t, err)
}

func (r *routed) neighbours(t *testing.T) (all map[string]metal.Neighbour) {
	t.Helper()
	eventually(t, func() (err error) {
		all, err = r.router.Neighbours(bounded(t))
		for address, neighbour := range all {
			hasBFD := neighbour.PeerBFDInfo.Status == "Up" || strings.Contains(address, ":")
			if neighbour.BGPState != "Established" || !hasBFD {
				err = fmt.Errorf("%s is %+v", address, neighbour)
			}
		}
		return errors.Join(err, errorIf(len(all) != 6, "FRR has %d neighbours", len(all)))
	})
	return all
}

// path waits until the router has one route to an address, from its holder.
func (r *routed) path(t *testing.T, vip netip.Addr, except ...*metal.Director) (path metal.Path, from *metal.Director) {
	t.Helper()
	eventually(t, func() error {
		paths, err := r.router.Paths(bounded(t), vip)
		if err != nil || len(paths) != 1 {
			return errors.Join(err, fmt.Errorf("the routes to %s are %+v", vip, paths))
		}
		if from, err = r.Holder(vip, except...); err != nil {
			return err
		}
		path = paths[0]
		isOwn, err := from.HasAnywhere(path.Peer.PeerID)
		return errors.Join(err, errorIf(!isOwn, "%s holds %s, but %s announces it", from, vip, path.Peer.PeerID))
	})
	return path, from
}

// dial waits for a first answer, because FRR shows a route before the kernel has it.
func (r *routed) dial(t *testing.T, to netip.AddrPort) *traffic.ConnGroup {
	r.answer(t, r.router.Outside, netlab.TCP, to)
	return r.dialGroup(t, to, 100, r.router.Outside)
}

// TestNftablesBGP has FRR as the router, so that the peer is another implementation.
func TestNftablesBGP(t *testing.T) {
	r := &routed{uplinks: map[*metal.Director]netlab.Port{}, birds: map[*metal.Director]*metal.Program{}}
	c := startSite(t, func(c *cluster) string { return r.prepare(t, c) })
	c.Directors[0].BirdImage, c.Directors[2].BirdImage = true, true
	for _, d := range c.Directors {
		r.startBird(t, d)
	}
	c.startController(t)
	c.web = c.inPool(t, "web", "routed")
	for _, scenario := range []scenario{
		{"Announces", r.announces},
		{"RestartsAndEdits", r.restartsAndEdits},
		{"BirdStops", r.birdStops},
		{"GracefulRestart", r.gracefulRestart},
		{"CutOff", r.cutOff},
	} {
		if !t.Run(scenario.name, scenario.run) {
			return
		}
	}
}

func (r *routed) announces(t *testing.T) {
	r.neighbours(t)
	for _, vip := range r.web.VIPs {
		r.answer(t, r.router.Outside, netlab.TCP, netip.AddrPortFrom(vip, 80))
		path, _ := r.path(t, vip)
		if path.Community.String != "64512:100" || path.LargeCommunity.String != "64512:1:2" ||
			vip.Is6() && path.LocPrf != 250 {
			t.Errorf("the route to %s is %+v", vip, path)
		}
	}
	if routes := run(t, r.router.Host, "ip -4 route show proto bgp"); strings.Count(routes, "\n") != 1 {
		t.Errorf("the router has learnt more than the VIP:\n%s", routes)
	}
	awaitReady(t, r.Directors...)
	eventually(t, func() error { return r.web.Serving(bounded(t), "Serving", "") })
	eventually(t, func() error {
		status := r.holdfast(t, "status")
		return errorIf(strings.Count(status, "Established\n") != 6, "the status is:\n%s", status)
	})
	if up, err := r.Directors[1].Metric(bounded(t), `holdfast_bgp_session_established{peer="tor2"}`); up != 1 {
		t.Errorf("the metric is %v: %v", up, err)
	}
}

func (r *routed) restartsAndEdits(t *testing.T) {
	defer noTransitions(t, r.Directors...)()
	before, group := r.neighbours(t), r.dial(t, r.web.Address())
	reloads := func() (count int) {
		for _, bird := range r.birds {
			count += strings.Count(bird.Output(), "Reconfiguring")
		}
		return count
	}
	reloadsBefore := reloads()
	// A rolling upgrade ends each agent with SIGTERM, and a crash with SIGKILL.
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, d := range r.Directors {
			_, err := d.Agent.Stop(bounded(t), signal)
			must(t, errors.Join(err, d.StartAgent(t.Context())))
		}
		awaitReady(t, r.Directors...)
	}
	for i := range 50 {
		must(t, r.web.Patch(bounded(t), fmt.Sprintf(`{"spec": {"ports": [{"name": "tcp-80", "port": 80},
			{"name": "udp-80", "port": 80, "protocol": "UDP"}, {"name": "extra", "port": %d}]}}`, 1000+i)))
	}
	r.setEndpoints(t, r.web, r.first, r.second)
	r.answer(t, r.router.Outside, netlab.TCP, netip.AddrPortFrom(r.web.VIP(), 1049))
	requireAll(t, group)
	if after := r.neighbours(t); !maps.Equal(before, after) || reloads() != reloadsBefore {
		t.Errorf("BIRD was reloaded %d times, and the sessions went from %+v to %+v",
			reloads()-reloadsBefore, before, after)
	}
}

// birdStops leaves keepalived running, so only the agent can tell that the VIPs must move.
func (r *routed) birdStops(t *testing.T) {
	group := r.dial(t, r.web.Address())
	_, old := r.path(t, r.web.VIP())
	terminate(t, r.birds[old])
	awaitProblem(t, old, "BIRD is not running")
	r.path(t, r.web.VIP(), old)
	requireAll(t, group)
	r.startBird(t, old)
	r.neighbours(t)
	awaitEligible(t, old)
}

func (r *routed) gracefulRestart(t *testing.T) {
	vip := r.web.VIPs[1]
	_, old := r.path(t, vip)
	before, group := r.neighbours(t), r.dial(t, netip.AddrPortFrom(vip, 80))
	r.write(t, r.file(", gracefulRestart: true"))
	awaitNote(t, old, "keep their old settings while this node holds VIPs")
	eventually(t, func() error {
		reset := 0
		for address, neighbour := range r.neighbours(t) {
			reset += neighbour.ConnectionsDropped - before[address].ConnectionsDropped
		}
		return errorIf(reset != 2, "%d sessions were reset, want those of the two backups for IPv6", reset)
	})
	must(t, old.Handover(bounded(t)))
	_, master := r.path(t, vip, old)
	must(t, old.Resume(bounded(t)))
	requireAll(t, group)

	// The router keeps only the routes of a session that began with graceful restart.
	r.neighbours(t)
	r.birds[master].KillGroup()
	eventually(t, func() error {
		path, _ := r.path(t, vip)
		return errorIf(!path.Stale, "the router has not noticed: %+v", path)
	})
	r.servers(t, r.router.Outside, netip.AddrPortFrom(vip, 80), 5)
	r.startBird(t, master)
	r.neighbours(t)
	requireAll(t, group)
}

func (r *routed) cutOff(t *testing.T) {
	awaitEligible(t, r.Directors...)
	awaitReady(t, r.Directors...)
	_, old := r.path(t, r.web.VIP())
	group := r.dial(t, r.web.Address())
	r.awaitCopy(t, r.router.Outside, r.web.Address(), r.Directors...)
	requireGap(t, "a failover with BFD", r.router.Outside, r.web.Address(), func() {
		must(t, errors.Join(r.uplinks[old].Detach(), old.Detach()))
		r.path(t, r.web.VIP(), old)
		r.answer(t, r.router.Outside, netlab.UDP, r.web.Address())
	})
	requireAll(t, group)
}
