package agent

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// clusterView is what the API server has said of the nodes and the directors.
type clusterView struct {
	// These are true once the resource has been listed, or the agent's role has turned out to forbid that.
	nodesSynced, leasesSynced bool
	// node is the agent's own Node, or nil. nodeDeleted is true if it existed earlier.
	node          *v1.Node
	nodeDeleted   bool
	nodes         []*v1.Node
	nodeAddresses map[netip.Addr]bool
	// addressesOf has each Node's addresses by its name. It is nil until the Nodes have been listed.
	addressesOf map[string][]netip.Addr
	// self is this director's Lease, as the others see it.
	self  record.Report
	peers []record.Report
	// daemonSet is the agent's, as it was last seen.
	daemonSet        *appsv1.DaemonSet
	daemonSetDeleted bool
}

// clusterWatch keeps a clusterView. Services are served without it, so that an
// agent also works under the role of the first release.
type clusterWatch struct {
	opts    Options
	status  *agentStatus
	changed func()

	mu     sync.Mutex
	view   clusterView
	client kubernetes.Interface
}

func (w *clusterWatch) current() clusterView {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.view
}

// latestClient is nil until there are credentials.
func (w *clusterWatch) latestClient() kubernetes.Interface {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.client
}

func (w *clusterWatch) edit(change func(*clusterView)) {
	w.mu.Lock()
	change(&w.view)
	w.view.findNodeAddresses()
	w.mu.Unlock()
	w.changed()
}

// run watches until ctx ends. It ignores connection errors, because serviceWatch reports those.
func (w *clusterWatch) run(ctx context.Context) {
	runWithClient(ctx, w.opts.Kubeconfig, func(error) {}, func(ctx context.Context, client kubernetes.Interface) {
		w.mu.Lock()
		w.client = client
		w.mu.Unlock()
		var watches sync.WaitGroup
		defer watches.Wait()
		watches.Go(func() { w.watchNodes(ctx, client) })
		if w.opts.LeaseNamespace == "" {
			w.edit(func(v *clusterView) { v.leasesSynced = true })
		} else {
			watches.Go(func() { w.watchLeases(ctx, client) })
			watches.Go(func() { w.publish(ctx, client.CoordinationV1().Leases(w.opts.LeaseNamespace)) })
		}
		if w.opts.DaemonSet != "" {
			watches.Go(func() { w.watchDaemonSet(ctx, client) })
		}
	})
}

// followOptional calls follow for a resource that the agent can work
// without. If RBAC forbids the watch, it sets a warning and calls forbidden.
func (w *clusterWatch) followOptional(
	ctx context.Context,
	comp component,
	factory informers.SharedInformerFactory,
	informer cache.SharedIndexInformer,
	update, forbidden func(),
) {
	err := informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		if apierrors.IsForbidden(err) {
			w.status.setWarning(comp, fmt.Errorf("give the agent the chart's roles: %w", err))
			forbidden()
		}
	})
	if err == nil {
		err = follow(ctx, factory, func() {
			w.status.setWarning(comp, nil)
			update()
		}, informer)
	}
	w.status.setWarning(comp, err)
}

func (w *clusterWatch) watchNodes(ctx context.Context, client kubernetes.Interface) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0,
		informers.WithTransform(func(object any) (any, error) {
			if node, ok := object.(*v1.Node); ok && node.Name != w.opts.NodeName {
				meta := metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion}
				return &v1.Node{ObjectMeta: meta, Status: v1.NodeStatus{Addresses: node.Status.Addresses}}, nil
			}
			return object, nil
		}))
	nodes := factory.Core().V1().Nodes()
	update := func() {
		all, _ := nodes.Lister().List(labels.Everything()) // A lister does not fail.
		own, _ := nodes.Lister().Get(w.opts.NodeName)
		byName := addressesByName(all)
		// Most events are other nodes' heartbeats.
		if old := w.current(); old.node == own && reflect.DeepEqual(old.addressesOf, byName) {
			return
		}
		w.edit(func(v *clusterView) {
			v.setNode(own)
			v.nodesSynced, v.nodes, v.addressesOf = true, all, byName
		})
	}
	w.followOptional(ctx, componentNodes, factory, nodes.Informer(), update, func() {
		w.edit(func(v *clusterView) { v.nodesSynced = true })
	})
}

func addressesByName(nodes []*v1.Node) map[string][]netip.Addr {
	byName := make(map[string][]netip.Addr, len(nodes))
	for _, node := range nodes {
		for _, address := range node.Status.Addresses {
			if addr, err := netip.ParseAddr(address.Address); err == nil && addr.Zone() == "" {
				byName[node.Name] = append(byName[node.Name], addr.Unmap())
			}
		}
	}
	return byName
}

// findNodeAddresses waits for the Leases, which say which of a Node's addresses are VIPs.
func (v *clusterView) findNodeAddresses() {
	if v.leasesSynced {
		v.nodeAddresses = record.NodeAddresses(v.nodes, append([]record.Report{v.self}, v.peers...))
	}
}

func (v *clusterView) setNode(node *v1.Node) {
	v.nodeDeleted = node == nil && (v.node != nil || v.nodeDeleted)
	v.node = node
}

func (w *clusterWatch) watchLeases(ctx context.Context, client kubernetes.Interface) {
	factory := record.NewLeaseFactory(client, w.opts.LeaseNamespace)
	leases := factory.Coordination().V1().Leases()
	update := func() {
		all, _ := leases.Lister().List(labels.Everything()) // A lister does not fail.
		var self record.Report
		peers := record.ReadLeases(all)
		if at := slices.IndexFunc(peers, func(r record.Report) bool { return r.Node == w.opts.NodeName }); at >= 0 {
			self = peers[at]
			peers = slices.Delete(peers, at, at+1)
		}
		w.edit(func(v *clusterView) { v.leasesSynced, v.self, v.peers = true, self, peers })
	}
	w.followOptional(ctx, componentPeers, factory, leases.Informer(), update, func() {
		w.edit(func(v *clusterView) { v.leasesSynced = true })
	})
}

func (w *clusterWatch) watchDaemonSet(ctx context.Context, client kubernetes.Interface) {
	namespace, name, _ := cache.SplitMetaNamespaceKey(w.opts.DaemonSet) // Run has checked it.
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) {
			options.FieldSelector = named(name).FieldSelector
		}))
	daemonSets := factory.Apps().V1().DaemonSets()
	w.followOptional(ctx, componentDaemonSet, factory, daemonSets.Informer(), func() {
		found, _ := daemonSets.Lister().DaemonSets(namespace).Get(name)
		w.edit(func(v *clusterView) { v.setDaemonSet(found) })
	}, func() {})
}

func (v *clusterView) setDaemonSet(found *appsv1.DaemonSet) {
	v.daemonSetDeleted = found == nil && v.daemonSet != nil || found != nil && found.DeletionTimestamp != nil
	if found != nil {
		v.daemonSet = found
	}
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
}
