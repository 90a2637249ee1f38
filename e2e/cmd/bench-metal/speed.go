//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/netlab"
	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

const (
	speedTarget = 0.9
	// The two paths take turns of this length, so that a slow spell of the machine hits both.
	turn         = time.Second
	speedClients = 8
)

// measureSpeed compares the directors with MetalLB's data path: an address on a node, and kube-proxy behind it.
// That node runs no agent. The directors run kube-proxy too, as they would in a cluster.
func (b *bench) measureSpeed(ctx context.Context) error {
	return b.onSite(ctx, "speed", metal.ServicesConfig(), func(site *drill.Site) error {
		pods := site.Pods[:2:2]
		for len(pods) < len(site.Pods) {
			pod, err := site.AddPod(ctx, site.Worker)
			if err != nil {
				return err
			}
			pods = append(pods, pod)
		}
		ours, err := site.Serve(ctx, "web", v1.ServiceExternalTrafficPolicyCluster, pods...)
		if err != nil {
			return err
		}
		theirs, err := serveByKubeProxy(ctx, site, pods)
		if err != nil {
			return err
		}
		holder, err := drill.RestedHolder(ctx, site.Lab, ours.VIP(), time.Second)
		if err != nil {
			return err
		}
		if peers, err := holder.Metric(ctx, "holdfast_replication_connected_peers"); err != nil || peers != 2 {
			return errors.Join(err, fmt.Errorf("replication has %g peers", peers))
		}
		paths := [2]netip.AddrPort{ours.Address(), theirs}
		return errors.Join(b.compare(site.Client.Host, paths, "New connections a second", 1, connectRepeatedly),
			b.compare(site.Client.Host, paths, "Bulk throughput in MB/s", 1e6, download))
	})
}

func serveByKubeProxy(ctx context.Context, site *drill.Site, pods []*metal.Pod) (netip.AddrPort, error) {
	node, address := site.Control, netip.AddrPortFrom(netlab.LAN(90), 80)
	_, err := site.API.CoreV1().Nodes().Create(ctx, &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name},
		Status:     v1.NodeStatus{Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: node.IPv4.String()}}},
	}, metav1.CreateOptions{})
	object := controlplane.NewService("by-kube-proxy")
	object.Spec.LoadBalancerClass = new("example.com/other")
	err = errors.Join(err, site.PublishService(ctx, object, address.Addr(), metal.Ready(pods...)...),
		node.Sysctl("ipv4/ip_forward", "1"), node.AddAddress(netlab.Interface, netip.PrefixFrom(address.Addr(), 32)))
	for _, pod := range pods {
		err = errors.Join(err, node.Route(netip.PrefixFrom(pod.IPv4, 32), pod.Node.IPv4))
	}
	nodes := []*netlab.Machine{node}
	for _, d := range site.Directors {
		nodes = append(nodes, d.Machine)
	}
	if err := errors.Join(err, site.StartKubeProxies(ctx, nodes...)); err != nil {
		return address, err
	}
	return address, site.AwaitPods(ctx, address, len(pods))
}

// A client works until a deadline, and returns how much it got done.
type client func(to netip.AddrPort, deadline time.Time) (int, error)

func (b *bench) compare(from *netlab.Host, paths [2]netip.AddrPort, name string, unit float64, work client) error {
	var totals [2]atomic.Int64
	for round := range 2 * b.rounds {
		// The order is ABBA, so that neither path always follows the other.
		path, deadline := (round+1)/2%2, time.Now().Add(turn)
		var clients errgroup.Group
		for range speedClients {
			clients.Go(func() error {
				return from.Do(func() error {
					done, err := work(paths[path], deadline)
					totals[path].Add(int64(done))
					return err
				})
			})
		}
		if err := clients.Wait(); err != nil {
			return fmt.Errorf("%s: %w", paths[path], err)
		}
	}
	scale := unit * turn.Seconds() * float64(b.rounds)
	ours, theirs := float64(totals[0].Load())/scale, float64(totals[1].Load())/scale
	b.results.add(name, fmt.Sprintf("%.0f, %.2f times kube-proxy's %.0f", ours, ours/theirs, theirs),
		fmt.Sprint(speedTarget, " times"), ours/theirs >= speedTarget)
	return nil
}

// converse uses plain system calls, so that the client's own cost hides little of the path's. It closes with a
// reset, because TIME_WAIT would use up the ports of either path within seconds.
func converse(to netip.AddrPort, request traffic.Request, read func(socket int) error) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	err = errors.Join(unix.SetsockoptLinger(socket, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 10_000))
	if err == nil {
		err = unix.Connect(socket, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	}
	if err == nil {
		_, err = unix.Write(socket, []byte(request+"\n"))
	}
	if err == nil {
		err = read(socket)
	}
	return err
}

func receive(socket int, into []byte) (int, error) {
	size, err := unix.Read(socket, into)
	if err == nil && size == 0 {
		return 0, errors.New("the pod closed the connection")
	}
	return max(size, 0), err
}

func connectRepeatedly(to netip.AddrPort, deadline time.Time) (connections int, err error) {
	answer := make([]byte, 128)
	for ; time.Now().Before(deadline); connections++ {
		if err := converse(to, traffic.Hello, func(socket int) error {
			_, err := receive(socket, answer)
			return err
		}); err != nil {
			return connections, err
		}
	}
	return connections, nil
}

func download(to netip.AddrPort, deadline time.Time) (bytes int, err error) {
	data := make([]byte, 256<<10)
	err = converse(to, traffic.Stream, func(socket int) error {
		for time.Now().Before(deadline) {
			size, err := receive(socket, data)
			if err != nil {
				return err
			}
			bytes += size
		}
		return nil
	})
	return bytes, err
}
