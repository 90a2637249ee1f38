// Package podcidr gives Nodes their pod CIDRs, with either of upstream's two allocators.
package podcidr

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
)

// reasonRouted is upstream's.
const reasonRouted = "RouteCreated"

// CloudAllocator copies to each Node the ranges that GCE has given its VM, and marks its network as available.
type CloudAllocator struct {
	Client   kubernetes.Interface
	Nodes    coreinformers.NodeIndexInformer
	VMs      *inventory.Inventory
	Families Families
	// RangeName selects among a VM's alias ranges, if it has several.
	RangeName string
}

// Run works until ctx ends.
func (a *CloudAllocator) Run(ctx context.Context) {
	queue := newNodeQueue()
	defer queue.ShutDown()
	enqueue := func(node *v1.Node) {
		if needsWork(node) {
			queue.Add(node.Name)
		}
	}
	if _, err := a.Nodes.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Node]{
		AddFunc:    enqueue,
		UpdateFunc: func(_, node *v1.Node) { enqueue(node) },
	}); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch Nodes for pod CIDRs")
		return
	}
	queue.work(ctx, a.Client, a.sync)
}

// needsWork is false for a finished Node, so a restart reads no VM. A Node
// without a provider ID comes back when the node controller has given it one.
func needsWork(node *v1.Node) bool {
	return !inventory.Unmanaged(node) && node.Spec.ProviderID != "" &&
		(len(node.Spec.PodCIDRs) == 0 || !networkAvailable(node))
}

func networkAvailable(node *v1.Node) bool {
	_, condition := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	return condition != nil && condition.Status == v1.ConditionFalse
}

func (a *CloudAllocator) sync(ctx context.Context, name string, events record.EventRecorder) error {
	node, err := corelisters.NewNodeLister(a.Nodes.GetIndexer()).Get(name)
	if apierrors.IsNotFound(err) || (err == nil && !needsWork(node)) {
		return nil
	} else if err != nil {
		return fmt.Errorf("get the Node: %w", err)
	}

	cidrs, err := a.wanted(ctx, node)
	if err != nil {
		events.Eventf(node, v1.EventTypeWarning, reasonNotAvailable, "No pod CIDR: %v", err)
		return err
	}
	if err := a.assign(ctx, node, cidrs); err != nil {
		events.Eventf(node, v1.EventTypeWarning, reasonNotAssigned, "Cannot assign the pod CIDR: %v", err)
		return err
	}
	if networkAvailable(node) {
		return nil
	}
	err = nodeutil.SetNodeCondition(a.Client, types.NodeName(name), v1.NodeCondition{
		Type:               v1.NodeNetworkUnavailable,
		Status:             v1.ConditionFalse,
		Reason:             reasonRouted,
		Message:            "The pod CIDR belongs to the VM, so it needs no route",
		LastTransitionTime: metav1.Now(),
	})
	if err != nil {
		return fmt.Errorf("mark the network as available: %w", err)
	}
	return nil
}

func (a *CloudAllocator) wanted(ctx context.Context, node *v1.Node) ([]string, error) {
	lookUp := a.VMs.Recent
	if len(node.Spec.PodCIDRs) == 0 {
		// A pod CIDR cannot be changed, so it must not be that of an earlier VM.
		lookUp = a.VMs.Fresh
	}
	vm, err := lookUp(ctx, node)
	if err != nil {
		return nil, err
	}
	return a.Families.podCIDRs(vm, a.RangeName)
}

func (a *CloudAllocator) assign(ctx context.Context, node *v1.Node, cidrs []string) error {
	if len(node.Spec.PodCIDRs) == 0 {
		if err := nodeutil.PatchNodeCIDRs(ctx, a.Client, types.NodeName(node.Name), cidrs); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Assigned pod CIDRs", "node", klog.KObj(node), "cidrs", cidrs)
	}
	for _, cidr := range node.Spec.PodCIDRs {
		if !slices.Contains(cidrs, cidr) {
			return fmt.Errorf("the Node has %s but its VM has %v; delete the Node so that it registers again",
				cidr, cidrs)
		}
	}
	return nil
}
