package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/internal/textfile"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	bgpPoll = 500 * time.Millisecond
	// sessionPatience is how long a director keeps VIPs that it cannot announce, while another can.
	sessionPatience = 3 * time.Second
)

// speaker keeps BIRD as the file asks. Its loop runs apart, so that a slow BIRD delays neither a drain nor keepalived.
type speaker struct {
	daemon       bird.Daemon
	passwordsDir string
	status       *agentStatus
	changed      func()
	wanted       atomic.Pointer[speakerInput]
	// sessions is nil until BIRD has been asked.
	sessions atomic.Pointer[[]bird.Session]
	// muteSince says since when each group has had a VIP that no session carries. It is for the traffic loop alone.
	muteSince map[string]time.Time
}

// speakerInput is all that BIRD's file is made from, apart from the passwords.
type speakerInput struct {
	placement
	node labels.Set
	vips []announcedVIP
}

// announcedVIP is an address of a pool with announce: bgp.
type announcedVIP struct {
	addr netip.Addr
	pool *config.Pool
	// group is empty if the node lacks the segment.
	service, group string
}

func newSpeaker(opts Options, status *agentStatus, changed func()) *speaker {
	return &speaker{passwordsDir: opts.BGPPasswordsDir, status: status, changed: changed, daemon: bird.Daemon{
		Dir: opts.RunDir, OnStep: func(step bird.Step) { status.applied(summarise(step)) },
	}}
}

func (s *speaker) run(ctx context.Context) {
	for sleep.For(ctx, bgpPoll) {
		if in := s.wanted.Load(); in != nil && (len(in.cfg.BGP.Peers) > 0 || s.daemon.Configured()) {
			s.sync(ctx, *in)
		}
	}
}

func (s *speaker) sync(ctx context.Context, in speakerInput) {
	want, passwordErr := in.birdConfig(s.passwordsDir)
	held := record.Director{Instances: s.status.instances()}.Held()
	// Until keepalived has been observed, the node may hold anything.
	want.KeepSessions = len(s.status.instances()) == 0 ||
		slices.ContainsFunc(in.vips, func(vip announcedVIP) bool { return slices.Contains(held, vip.addr) })
	report, err := s.daemon.Sync(ctx, want)
	if ctx.Err() != nil {
		return
	}
	s.status.setProblem(componentBGP, errors.Join(passwordErr, err))
	s.status.setWarning(componentBGPChange, errorIf(len(report.Postponed) > 0, fmt.Sprintf(
		"the sessions to %v keep their old settings while this node holds VIPs, because a change resets them: "+
			"hand over, and then resume", report.Postponed)))
	if old := s.sessions.Swap(&report.Sessions); old == nil || !slices.Equal(*old, report.Sessions) {
		s.status.observedSessions(report.Sessions)
		s.changed()
	}
}

// birdConfig also returns the faults of the passwords. Those stop only their own sessions.
func (in speakerInput) birdConfig(passwordsDir string) (bird.Config, error) {
	want := bird.Config{
		RouterID: in.routerID(), ListenPort: in.cfg.BGP.ListenPort, Interfaces: []string{in.serviceLink.Name},
	}
	for _, segment := range in.cfg.Segments() {
		if segment.Interface != in.serviceLink.Name {
			want.Interfaces = append(want.Interfaces, segment.Interface)
		}
	}
	var errs []error
	for _, configured := range in.cfg.BGP.Peers {
		if !configured.Directors.Matches(in.node) {
			continue
		}
		peer := bird.Peer{Settings: configured.Settings, Exports: in.exportsTo(configured.Name)}
		// BIRD cannot find the source of a multihop BFD session by itself.
		if peer.Multihop && peer.BFD != (bird.BFD{}) && !peer.Source.IsValid() {
			peer.Source = in.serviceLink.Address(peer.Address.Is6())
		}
		if configured.PasswordKey != "" {
			var err error
			if peer.Password, err = readPassword(filepath.Join(passwordsDir, configured.PasswordKey)); err != nil {
				peer.Incomplete, errs = true, append(errs, fmt.Errorf("the password of peer %s: %w", peer.Name, err))
			}
		}
		want.Peers = append(want.Peers, peer)
	}
	return want, errors.Join(errs...)
}

// routerID is the node's IPv4 address, or without one the last four bytes of its IPv6 address.
func (in speakerInput) routerID() netip.Addr {
	own := cmp.Or(in.serviceLink.Address(false), in.serviceLink.Address(true)).As16()
	return netip.AddrFrom4([4]byte(own[12:]))
}

func (in speakerInput) exportsTo(peer string) (exports []bird.Export) {
	for _, pool := range in.cfg.Pools {
		if !pool.AnnouncedTo(peer) {
			continue
		}
		export := bird.Export{Attributes: pool.Route.Attributes}
		for _, addresses := range pool.Ranges {
			export.Prefixes = addresses.AppendPrefixes(export.Prefixes)
		}
		// A Service keeps an address that an edit has taken out of its pool.
		for _, vip := range in.vips {
			if vip.pool.Name == pool.Name && !pool.Contains(vip.addr) {
				export.Prefixes = append(export.Prefixes, netip.PrefixFrom(vip.addr, vip.addr.BitLen()))
			}
		}
		exports = append(exports, export)
	}
	return exports
}

// readPassword drops the line end that an editor or echo leaves.
func readPassword(path string) (string, error) {
	const limit = 1 << 10
	text, err := textfile.Read(path, limit)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	password := strings.TrimRight(text, "\n")
	if err := bird.CheckPassword(password); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return password, nil
}

// unannounced returns the VIPs that no established session would carry.
func (s *speaker) unannounced(vips []announcedVIP) (mute []announcedVIP) {
	sessions := s.sessions.Load()
	for _, vip := range vips {
		carries := func(session bird.Session) bool {
			return session.State == bird.Established && session.Address.Is4() == vip.addr.Is4() &&
				vip.pool.AnnouncedTo(session.Peer)
		}
		if sessions != nil && !slices.ContainsFunc(*sessions, carries) {
			mute = append(mute, vip)
		}
	}
	return mute
}

// yield gives up each group that another director can announce whole, and
// this one cannot. It returns the names of the Services that this one cannot announce.
func (s *speaker) yield(view clusterView, in speakerInput, routers []router, now time.Time) (services []string) {
	patience := sessionPatience
	// The routers keep the routes of a BIRD that restarts, and those would compete with a successor's.
	if slices.ContainsFunc(in.cfg.BGP.Peers, func(p config.Peer) bool { return p.GracefulRestart }) {
		patience = bird.RestartTime
	}
	muteSince := map[string]time.Time{}
	for _, vip := range s.unannounced(in.vips) {
		services, muteSince[vip.group] = append(services, vip.service), cmp.Or(s.muteSince[vip.group], now)
	}
	s.muteSince = muteSince
	for i := range routers {
		since, mute := muteSince[routers[i].Name]
		if mute && now.Sub(since) >= patience && view.anotherAnnounces(routers[i].Name, in.vips, now) {
			routers[i].Yielding = true
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(services)))
}

func (v clusterView) anotherAnnounces(group string, vips []announcedVIP, now time.Time) bool {
	return slices.ContainsFunc(v.peers, func(peer record.Report) bool {
		state := statusOf(peer.Instances, group).State
		willing := (state == vrrp.Master || state == vrrp.Backup) && !peer.Silent(now) && peer.Withdrawing == ""
		return willing && len(peer.Sessions) > 0 && !slices.ContainsFunc(vips, func(vip announcedVIP) bool {
			_, mute := slices.BinarySearch(peer.Unannounced, vip.service)
			return mute && vip.group == group
		})
	})
}

func (s *agentStatus) observedSessions(sessions []bird.Session) {
	var errs []error
	s.metrics.sessions.Reset()
	for _, session := range sessions {
		s.metrics.sessions.WithLabelValues(session.Peer).Set(oneIf(session.State == bird.Established))
		if session.State != bird.Established {
			errs = append(errs, fmt.Errorf("the session to %s at %s is not established", session.Peer, session.Address))
		} else if session.BFDDown {
			errs = append(errs, fmt.Errorf("BFD with %s is not up, so a failover would wait for the hold time",
				session.Peer))
		}
	}
	s.setWarning(componentSessions, errors.Join(errs...))
	s.edit(func(status *record.Director) { status.Sessions = sessions })
}
