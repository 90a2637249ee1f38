package podcidr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/refresh"
)

const (
	requestTimeout = time.Minute
	nodesPerPage   = 500
	// relistInterval is the least time between two listings of the Nodes while a pool is exhausted.
	relistInterval = 5 * time.Minute
)

// RangeAllocator gives each Node a part of --cluster-cidr. The Nodes are its only record.
type RangeAllocator struct {
	client kubernetes.Interface
	nodes  coreinformers.NodeIndexInformer
	taken  *allocations
	// listing reads the Nodes from the API server itself. The informer may
	// begin with an old state, which lacks what the last leader has handed out.
	listing *refresh.Loader
}

// NewRangeAllocator returns an allocator that keeps out of the Service ranges.
func NewRangeAllocator(
	client kubernetes.Interface, nodes coreinformers.NodeIndexInformer, pools []Pool, services Ranges,
) *RangeAllocator {
	a := &RangeAllocator{client: client, nodes: nodes, taken: newAllocations(pools, services)}
	a.listing = refresh.New(a.list)
	return a
}

// Run works until ctx ends.
func (a *RangeAllocator) Run(ctx context.Context) {
	queue := newNodeQueue()
	defer queue.ShutDown()
	changed := func(node *v1.Node) {
		a.taken.observe(node)
		if lacksCIDRs(node) {
			queue.Add(node.Name)
		}
	}
	deleted := func(node *v1.Node) {
		a.taken.release(node.UID)
		// Nodes that found a pool exhausted need not wait for their retry.
		for _, object := range a.nodes.GetStore().List() {
			if waiting, ok := object.(*v1.Node); ok && lacksCIDRs(waiting) {
				queue.Add(waiting.Name)
			}
		}
	}
	if _, err := a.nodes.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Node]{
		AddFunc: changed,
		UpdateFunc: func(old, node *v1.Node) {
			changed(node)
			// After a broken watch, a Node that was deleted and registered again looks like an update.
			if old.UID != node.UID {
				deleted(old)
			}
		},
		DeleteFunc: func(gone cache.DeletedObject[*v1.Node]) {
			if gone.OptionalObj != nil {
				deleted(gone.OptionalObj)
			}
		},
	}); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch Nodes for pod CIDRs")
		return
	}
	queue.work(ctx, a.client, a.sync)
}

func lacksCIDRs(node *v1.Node) bool {
	return len(node.Spec.PodCIDRs) == 0 && !inventory.Unmanaged(node)
}

func (a *RangeAllocator) sync(ctx context.Context, name string, events record.EventRecorder) error {
	node, err := corelisters.NewNodeLister(a.nodes.GetIndexer()).Get(name)
	if apierrors.IsNotFound(err) || (err == nil && !lacksCIDRs(node)) {
		return nil
	} else if err != nil {
		return fmt.Errorf("get the Node: %w", err)
	}

	cidrs, err := a.reserve(ctx, node)
	if err != nil {
		events.Eventf(node, v1.EventTypeWarning, reasonNotAvailable, "No pod CIDR: %v", err)
		return err
	}
	if len(cidrs) == 0 {
		return nil
	}
	// The reservation outlives any other failure, since the patch may have taken effect.
	switch err := a.patch(ctx, node, cidrs); {
	case apierrors.IsNotFound(err):
		a.taken.release(node.UID)
	case err != nil:
		events.Eventf(node, v1.EventTypeWarning, reasonNotAssigned, "Cannot assign the pod CIDR: %v", err)
		return fmt.Errorf("patch the Node: %w", err)
	default:
		klog.FromContext(ctx).Info("Assigned pod CIDRs", "node", klog.KObj(node), "cidrs", cidrs)
	}
	return nil
}

func (a *RangeAllocator) reserve(ctx context.Context, node *v1.Node) ([]netip.Prefix, error) {
	if err := a.listing.Ensure(ctx, refresh.Need{MaxAge: math.MaxInt64}); err != nil {
		return nil, err
	}
	cidrs, err := a.taken.reserve(node.UID)
	if !errors.Is(err, errExhausted) {
		return cidrs, err
	}
	// The informer never reports the deletion of a Node that it has not seen.
	if listErr := a.listing.Ensure(ctx, refresh.Need{MaxAge: relistInterval}); listErr != nil {
		return nil, errors.Join(err, listErr)
	}
	return a.taken.reserve(node.UID)
}

// list records the pod CIDRs of all Nodes as they are now, and releases those of Nodes that are gone.
func (a *RangeAllocator) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	gone := sets.New(a.taken.nodes()...)
	// Without a resource version, the list is never older than the latest write.
	for opts := (metav1.ListOptions{Limit: nodesPerPage}); ; {
		page, err := a.client.CoreV1().Nodes().List(ctx, opts)
		if err != nil {
			return fmt.Errorf("list the Nodes: %w", err)
		}
		for i := range page.Items {
			a.taken.observe(&page.Items[i])
			gone.Delete(page.Items[i].UID)
		}
		if page.Continue == "" {
			a.taken.release(gone.UnsortedList()...)
			return nil
		}
		opts.Continue = page.Continue
	}
}

// patch names the UID, which keeps it off a later Node of the same name.
func (a *RangeAllocator) patch(ctx context.Context, node *v1.Node, cidrs []netip.Prefix) error {
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"`
		} `json:"metadata"`
		Spec v1.NodeSpec `json:"spec"`
	}
	patch.Metadata.UID, patch.Spec = node.UID, v1.NodeSpec{PodCIDR: cidrs[0].String(), PodCIDRs: texts(cidrs)}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = a.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return err
}
