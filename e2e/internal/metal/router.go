//go:build linux

package metal

import (
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-lb/holdfast/e2e/internal/image"
	"github.com/holdfast-lb/holdfast/e2e/internal/manifest"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/poll"
)

// Router is the default gateway of the lab's machines, with a client behind it.
type Router struct {
	*netlab.Machine
	// Outside is the client.
	Outside *netlab.Host

	lab *Lab
	// frr is the folder of FRR's files.
	frr string
}

// Network returns the lab's network, for further segments.
func (l *Lab) Network() *netlab.Network { return l.network }

// AddRouter adds the router. Outside is at 198.19.0.2 and 2001:db8:ff::2.
func (l *Lab) AddRouter(ctx context.Context) (*Router, error) {
	machine, err := l.network.AddRouter()
	if err != nil {
		return nil, err
	}
	r := &Router{Machine: machine, lab: l}
	if r.Outside, err = l.network.AddHost("outside"); err != nil {
		return nil, err
	}
	_, routerErr := l.network.Plug(r.Host, "outside", "outside", "198.19.0.1/24", "2001:db8:ff::1/64")
	_, clientErr := l.network.Plug(r.Outside, netlab.Interface, "outside", "198.19.0.2/24", "2001:db8:ff::2/64")
	_, routesErr := r.Outside.Run(ctx, "sh", "-ec",
		"ip route add default via 198.19.0.1; ip -6 route add default via 2001:db8:ff::1")
	return r, errors.Join(routerErr, clientErr, routesErr,
		// It has no route to the pods, whose replies to a routed VIP it must forward.
		r.Sysctl("ipv4/conf/all/rp_filter", "0"),
		r.Sysctl("ipv4/ip_forward", "1"), r.Sysctl("ipv6/conf/all/forwarding", "1"))
}

// StartFRR starts FRR's zebra, bfdd and bgpd with the files of the last two. FRR runs
// as a user of its own, who cannot enter the lab's folder, so dir must be open to all.
func (r *Router) StartFRR(ctx context.Context, dir, bfd, bgp string) error {
	r.frr = dir
	for _, daemon := range []struct{ name, config string }{{"zebra", ""}, {"bfdd", bfd}, {"bgpd", bgp}} {
		path := filepath.Join(dir, daemon.name)
		if err := os.WriteFile(path+".conf", []byte(daemon.config), 0o644); err != nil {
			return err
		}
		// FRR's change of user would let it outlive the tests. It ends with the shell that heads its PID namespace.
		args := []string{
			"--pid", "--fork", "--kill-child", "sh", "-c", `"$@" & wait`, "-", "/usr/lib/frr/" + daemon.name,
			"--config_file", path + ".conf", "--pid_file", path + ".pid", "--socket", filepath.Join(dir, "zserv"),
			"--vty_socket", dir, "--vty_port", "0", "--log", "stdout",
		}
		if daemon.name == "bfdd" {
			args = append(args, "--bfdctl", path+".sock")
		}
		program, err := r.lab.Start(ctx, r.Host, "unshare", args...)
		if err != nil {
			return err
		}
		// Each daemon needs the one before it.
		if err := poll.Until(ctx, func() error {
			_, err := os.Stat(path + ".vty")
			return errors.Join(err, program.Ended())
		}); err != nil {
			return err
		}
	}
	return nil
}

func show[T any](ctx context.Context, r *Router, what string) (result T, _ error) {
	output, err := r.Run(ctx, "vtysh", "--vty_socket", r.frr, "--daemon", "bgpd", "--command", "show bgp "+what+" json")
	if err != nil {
		return result, err
	}
	// vtysh may first warn of its own missing file.
	if err := json.Unmarshal([]byte(output[max(0, strings.Index(output, "{")):]), &result); err != nil {
		return result, fmt.Errorf("read FRR's answer %.200q: %w", output, err)
	}
	return result, nil
}

// Neighbour is a BGP session as FRR sees it.
type Neighbour struct {
	BGPState           string
	ConnectionsDropped int
	PeerBFDInfo        struct{ Status string }
	MessageStats       struct{ UpdatesRecv int }
}

// Neighbours returns the sessions by the director's address.
func (r *Router) Neighbours(ctx context.Context) (map[string]Neighbour, error) {
	return show[map[string]Neighbour](ctx, r, "neighbors")
}

// Path is a route as FRR has received it.
type Path struct {
	Peer                      struct{ PeerID netip.Addr }
	Community, LargeCommunity struct{ String string }
	LocPrf                    int
	Stale                     bool
}

// Paths returns the routes to a single address.
func (r *Router) Paths(ctx context.Context, vip netip.Addr) ([]Path, error) {
	family := map[bool]string{true: "ipv4", false: "ipv6"}[vip.Is4()]
	route, err := show[struct{ Paths []Path }](ctx, r, fmt.Sprintf("%s unicast %s/%d", family, vip, vip.BitLen()))
	return route.Paths, err
}

// StartBird runs the chart's command line on the director's own folder: in the built image, if there is one.
func (d *Director) StartBird(ctx context.Context) (*Program, error) {
	objects, err := manifest.Load("metal-bgp")
	if err != nil {
		return nil, err
	}
	pod, err := objects.Workload(manifest.Bird)
	if err != nil {
		return nil, err
	}
	command := d.onRunDir(pod.PodSpec)
	if _, err := image.Open(pod.Containers[0].Image); err == nil && d.BirdImage {
		return d.startContainer(ctx, pod.PodSpec, command)
	}
	return d.lab.Start(ctx, d.Host, command[0], command[1:]...)
}

// AdminKubeconfig writes a kubeconfig with an administrator's rights, and returns its path.
func (l *Lab) AdminKubeconfig() (string, error) {
	path, admin := l.Path("admin.conf"), pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}
	return path, l.Authority.writeKubeconfig(path, APIAddress(l.Control), admin)
}

// Holdfast runs the command line as an administrator.
func (l *Lab) Holdfast(ctx context.Context, args ...string) (string, error) {
	kubeconfig, err := l.AdminKubeconfig()
	if err != nil {
		return "", err
	}
	return l.Control.Run(ctx, filepath.Join(l.env.Programs, "holdfast"),
		append(args, "--kubeconfig="+kubeconfig, "--cache-dir="+l.Path("kube-cache"))...)
}
