package agent

import (
	"context"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/probe"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// controlPlaneWatch finds the API servers and probes them. Its methods are for the
// traffic loop alone.
type controlPlaneWatch struct {
	status  *agentStatus
	changed func()
	file    stateFile[[]netip.AddrPort]
	// known is the API servers that the cluster last named.
	known       atomic.Pointer[[]netip.AddrPort]
	credentials atomic.Pointer[probe.Credentials]

	cfg      config.ControlPlane
	monitors map[monitorKey]*monitor
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

type monitorKey struct{ server, backend netip.AddrPort }

func apiServersFile(stateDir string) stateFile[[]netip.AddrPort] {
	return stateFile[[]netip.AddrPort]{path: filepath.Join(stateDir, "apiservers.json")}
}

func newControlPlaneWatch(stateDir string, status *agentStatus, changed func()) *controlPlaneWatch {
	w := &controlPlaneWatch{
		status:   status,
		changed:  changed,
		file:     apiServersFile(stateDir),
		monitors: map[monitorKey]*monitor{},
		cancel:   func() {},
	}
	known, _, err := w.file.load()
	status.lostState(err)
	known = slices.DeleteFunc(known, func(server netip.AddrPort) bool { return !server.IsValid() })
	w.known.Store(&known)
	return w
}

func (w *controlPlaneWatch) stop() {
	w.cancel()
	for key, m := range w.monitors {
		m.cancel()
		delete(w.monitors, key)
	}
	w.workers.Wait()
}

// follow brings the watch and the probes in line with the file and the known back ends.
func (w *controlPlaneWatch) follow(ctx context.Context, cfg config.ControlPlane) {
	if !reflect.DeepEqual(cfg, w.cfg) {
		w.stop()
		w.cfg = cfg
		if len(cfg.VirtualServers) > 0 {
			var watchCtx context.Context
			watchCtx, w.cancel = context.WithCancel(ctx)
			// Load the credentials before the first probe, or it would act as if the CA were missing.
			files := &credentialFiles{cfg: cfg, current: &w.credentials}
			w.status.setWarning(componentCA, files.refresh())
			w.workers.Go(func() {
				for sleep.For(watchCtx, retryInterval) {
					w.status.setWarning(componentCA, files.refresh())
				}
			})
			w.workers.Go(func() {
				runWithClient(watchCtx, cfg.Kubeconfig,
					func(err error) { w.status.setWarning(componentControlPlaneAPI, err) }, w.watchEndpoints)
				w.status.setWarning(componentControlPlaneAPI, nil)
			})
		}
	}

	wanted := map[monitorKey]bool{}
	for _, server := range cfg.VirtualServers {
		for _, backend := range slices.Concat(w.candidates(server)) {
			key := monitorKey{server.Address, backend}
			wanted[key] = true
			if w.monitors[key] == nil {
				w.monitors[key] = w.startMonitor(ctx, server, backend)
			}
		}
	}
	for key, m := range w.monitors {
		if !wanted[key] {
			m.cancel()
			delete(w.monitors, key)
		}
	}
}

// candidates returns the API servers to probe. first holds those that the cluster
// lists, or the file's if it lists none. rest holds the file's other servers.
func (w *controlPlaneWatch) candidates(server config.VirtualServer) (first, rest []netip.AddrPort) {
	unusable := func(b netip.AddrPort) bool {
		return b.Addr().Is4() != server.Address.Addr().Is4() || w.cfg.HasVIP(b.Addr())
	}
	first = slices.DeleteFunc(slices.Clone(*w.known.Load()), unusable)
	rest = slices.DeleteFunc(slices.Clone(w.cfg.Backends), unusable)
	if len(first) == 0 {
		return rest, nil
	}
	return first, slices.DeleteFunc(rest, func(b netip.AddrPort) bool { return slices.Contains(first, b) })
}

func (w *controlPlaneWatch) servers() []ipvs.Server {
	var servers []ipvs.Server
	for _, server := range w.cfg.VirtualServers {
		first, rest := w.candidates(server)
		servers = append(servers, controlPlaneServer(server, first, rest, func(backend netip.AddrPort) probe.State {
			return w.monitors[monitorKey{server.Address, backend}].state()
		}))
	}
	return servers
}

// controlPlaneServer chooses the back ends that pass their probes. The cluster's
// last list may hold only the server that stopped last, so the file's servers
// are the fallback. If none passes, all are used, in case the probe is at fault.
func controlPlaneServer(
	cfg config.VirtualServer, first, rest []netip.AddrPort, stateOf func(netip.AddrPort) probe.State,
) ipvs.Server {
	server := ipvs.Server{
		Key:         ipvs.Key{Protocol: ipvs.TCP, Address: cfg.Address},
		Scheduler:   cfg.Scheduler,
		Persistence: cfg.PersistenceTimeout,
	}
	in := func(backends []netip.AddrPort, states ...probe.State) []netip.AddrPort {
		return slices.DeleteFunc(slices.Clone(backends), func(b netip.AddrPort) bool {
			return !slices.Contains(states, stateOf(b))
		})
	}
	all := slices.Concat(first, rest)
	server.Backends = in(first, probe.Ready, probe.Listening)
	if len(server.Backends) == 0 {
		server.Backends = in(rest, probe.Ready, probe.Listening)
	}
	// After a restart, keep the kernel's destinations until the first probes have finished.
	server.Undecided = len(in(first, probe.Unknown)) > 0 ||
		len(server.Backends) == 0 && len(in(rest, probe.Unknown)) > 0
	if len(server.Backends) == 0 {
		server.Backends = all
	} else {
		server.Unreachable = in(all, probe.Unreachable)
	}
	return server
}

func (w *controlPlaneWatch) watchEndpoints(ctx context.Context, client kubernetes.Interface) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0,
		informers.WithNamespace(metav1.NamespaceDefault),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.LabelSelector = discoveryv1.LabelServiceName + "=kubernetes"
		}))
	endpointSlices := factory.Discovery().V1().EndpointSlices()
	w.status.setWarning(componentEndpoints, follow(ctx, factory, func() {
		found, _ := endpointSlices.Lister().List(labels.Everything()) // A lister does not fail.
		known := slices.Concat(record.Backends(found, netip.IPv4Unspecified(), "https", ""),
			record.Backends(found, netip.IPv6Unspecified(), "https", ""))
		// Ignore an empty list: at least the API server that sent it exists.
		if len(known) > 0 {
			// Save first, or a restart could undo what the traffic loop has applied.
			w.status.setWarning(componentEndpoints, w.file.save(known))
			w.known.Store(&known)
			w.changed()
		}
	}, endpointSlices.Informer()))
}
