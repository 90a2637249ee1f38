package allocator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Start does not block, and must come before the informers are started. All work ends with ctx.
func (b *Balancers) Start(
	ctx context.Context,
	client kubernetes.Interface,
	factory informers.SharedInformerFactory,
	directors func() []record.Report,
) error {
	b.directors, b.namespaces = directors, WatchNamespaces(ctx, client, b.allocator.poolsChanged)
	services, nodes := factory.Core().V1().Services(), factory.Core().V1().Nodes()
	b.client, b.allocator.client, b.recorder = client, client, report.NewRecorder(ctx, client)
	b.services, b.nodes, b.indexer = services.Lister(), nodes.Lister(), services.Informer().GetIndexer()
	b.queue = queue.New("holdfast", b.round)
	_, servicesErr := services.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: b.serviceAdded, UpdateFunc: b.serviceUpdated,
		DeleteFunc: func(service any) { b.serviceDeleted(ctx, service) },
	})
	_, nodesErr := nodes.Informer().AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(node any, atStart bool) {
			if !atStart {
				b.nodeChanged(nil, node)
			}
		},
		UpdateFunc: b.nodeChanged,
		DeleteFunc: func(any) { b.allocator.poolsChanged() },
	})
	if err := errors.Join(servicesErr, nodesErr,
		services.Informer().AddIndexers(otherUseIndex(b.selector))); err != nil {
		return fmt.Errorf("watch Services and Nodes: %w", err)
	}
	previous := b.file.Current()
	go b.file.Watch(ctx, func() {
		if !equality.Semantic.DeepEqual(b.file.Current().Services, b.selector) {
			klog.FromContext(ctx).Info("The change under services takes effect when the controller is restarted")
		}
		b.allocator.poolsChanged()
		next := b.file.Current()
		if next.Traffic.DataPlane != previous.Traffic.DataPlane || len(next.Segments())+len(previous.Segments()) > 0 {
			b.enqueueAssigned()
		}
		previous = next
	})
	go b.followTakeovers(ctx)
	go func() {
		// If ctx ends first, Run only shuts the queue down.
		cache.WaitForCacheSync(ctx.Done(), services.Informer().HasSynced, nodes.Informer().HasSynced)
		b.queue.Run(ctx)
	}()
	return nil
}

// byClass reports whether a Service needs work that the stock controller will not ask for.
func (b *Balancers) byClass(service *v1.Service) bool {
	return lbclass.Has(service) && b.selector.Wants(service) || lbclass.Releases(service)
}

func (b *Balancers) serviceAdded(object any) {
	if service, _ := object.(*v1.Service); b.byClass(service) {
		b.enqueue(service)
	}
}

func (b *Balancers) serviceUpdated(before, after any) {
	old, _ := before.(*v1.Service)
	service, _ := after.(*v1.Service)
	// The status is the only record of an assignment, so restore it if something else wipes or rewrites it.
	rewritten := !equality.Semantic.DeepEqual(old.Status, service.Status)
	if rewritten && b.selector.Wants(service) {
		b.allocator.statusChanged(old, service)
	}
	// A pool's serviceSelectors may admit the Service now.
	relabelled := wasRefused(service) && !maps.Equal(old.Labels, service.Labels)
	if rewritten || relabelled || report.LostFinalizer(b.selector, old, service) || b.byClass(old) ||
		b.byClass(service) {
		b.enqueue(service)
	}
	if !slices.Equal(otherUses(b.selector, old), otherUses(b.selector, service)) {
		b.allocator.poolsChanged()
	}
}

func (b *Balancers) serviceDeleted(ctx context.Context, object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	service, _ := object.(*v1.Service)
	// The lock fails only when the process is ending.
	if unlock, err := b.queue.Lock(ctx, cache.MetaObjectToName(service)); err == nil {
		defer unlock()
		b.allocator.release(service.UID)
	}
}

// nodeChanged requeues the Services whose VIP is now a node's address, and
// retries the refused Services, since the node may have released an address.
func (b *Balancers) nodeChanged(before, after any) {
	node, _ := after.(*v1.Node)
	if old, existed := before.(*v1.Node); existed && slices.Equal(old.Status.Addresses, node.Status.Addresses) {
		return
	}
	nodeIPs := record.NodeAddresses([]*v1.Node{node}, nil)
	services, _ := b.services.List(labels.Everything()) // A lister does not fail.
	for _, service := range services {
		if slices.ContainsFunc(record.Read(service).Addresses, func(addr netip.Addr) bool { return nodeIPs[addr] }) {
			b.enqueue(service)
		}
	}
	b.allocator.poolsChanged()
}

// enqueueAssigned follows the data plane, which decides how policy Local is served, and the pools' interfaces.
func (b *Balancers) enqueueAssigned() {
	services, _ := b.services.List(labels.Everything()) // A lister does not fail.
	for _, service := range services {
		if record.IsAssigned(service) {
			b.enqueue(service)
		}
	}
}

func (b *Balancers) enqueue(service *v1.Service) {
	b.queue.Add(queue.Urgent, cache.MetaObjectToName(service))
}

func (b *Balancers) round(ctx context.Context, name cache.ObjectName) error {
	service, err := b.services.Services(name.Namespace).Get(name.Name)
	if err != nil {
		return nil //nolint:nilerr // A lister fails only for a Service that is gone.
	}
	switch guarded := slices.Contains(service.Finalizers, lbclass.FinalizerFor(service)); {
	case lbclass.Releases(service):
		return b.release(ctx, service)
	case !lbclass.AsksAnyone(service) && !b.selector.Finalizes(service):
		// Without a finalizer, nothing else frees the addresses.
		b.allocator.release(service.UID)
		return nil
	case !guarded && !lbclass.Has(service) && !record.IsAssigned(service):
		// A new Service gets its finalizer from the stock controller, which then calls EnsureLoadBalancer.
		return nil
	}
	if err := report.AddFinalizer(ctx, b.client, b.selector, service); err != nil {
		return err
	}
	if _, err := b.ensure(ctx, service); !isRefusal(err) {
		return err
	}
	return nil
}
