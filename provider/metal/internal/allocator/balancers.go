package allocator

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	events "k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/internal/queue"
	"github.com/holdfast-lb/holdfast/provider/internal/report"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Balancers implements cloudprovider.LoadBalancer. It ignores the nodes that
// it is passed, because the directors are whichever nodes run the agent.
type Balancers struct {
	file *config.File
	// selector is the file's at the start, because the stock controller cannot be stopped or started later.
	selector  lbclass.Selector
	allocator allocator

	client   kubernetes.Interface
	recorder events.EventRecorder
	services listers.ServiceLister
	nodes    listers.NodeLister
	indexer  cache.Indexer
	// directors is nil if their Leases are not read.
	directors  func() []record.Report
	namespaces NamespaceLabels
	// queue holds the Services that need a sync which the stock controller will not ask for.
	queue *queue.Queue[cache.ObjectName]
}

var _ cloudprovider.LoadBalancer = (*Balancers)(nil)

// NewBalancers returns Balancers that must be started before use.
func NewBalancers(file *config.File, register func(...metrics.Registerable)) *Balancers {
	b := &Balancers{file: file, selector: file.Current().Services}
	b.allocator.poolConfig, b.allocator.gauges, b.allocator.onAssigned = b.poolConfig, newGauges(register), b.enqueue
	b.allocator.pools = func() []config.Pool { return file.Current().Pools }
	return b
}

func (b *Balancers) poolConfig() poolConfig {
	nodes, _ := b.nodes.List(labels.Everything()) // A lister does not fail.
	cfg := *b.file.Current()
	cfg.Services = b.selector
	var directors []record.Report
	if b.directors != nil {
		directors = b.directors()
	}
	pc := newPoolConfig(&cfg, record.NodeAddresses(nodes, directors), b.indexer)
	pc.namespaceLabels, pc.directors, pc.readsLeases = b.namespaces, directors, b.directors != nil
	return pc
}

// GetLoadBalancerName implements cloudprovider.LoadBalancer.
func (*Balancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

// GetLoadBalancer implements cloudprovider.LoadBalancer. Changing a Service's type wipes its status,
// so a Service with the finalizer also counts as having a balancer, and gets its addresses freed.
func (*Balancers) GetLoadBalancer(
	_ context.Context, _ string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	assignment := record.Read(service)
	return assignment.Status(), len(assignment.Addresses) > 0 || servicehelpers.HasLBFinalizer(service), nil
}

// UpdateLoadBalancer implements cloudprovider.LoadBalancer. Traffic goes straight
// to the pods, so a change of nodes changes nothing.
func (*Balancers) UpdateLoadBalancer(context.Context, string, *v1.Service, []*v1.Node) error {
	return nil
}

// EnsureLoadBalancer implements cloudprovider.LoadBalancer. It writes the status
// itself, so that agents see an address and its router ID at the same time.
func (b *Balancers) EnsureLoadBalancer(
	ctx context.Context, _ string, service *v1.Service, _ []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	unlock, err := b.queue.Lock(ctx, cache.MetaObjectToName(service))
	if err != nil {
		return nil, err
	}
	defer unlock()
	return b.ensure(ctx, service)
}

func (b *Balancers) ensure(ctx context.Context, service *v1.Service) (*v1.LoadBalancerStatus, error) {
	current, _ := b.services.Services(service.Namespace).Get(service.Name) // A lister fails only with "not found".
	if current == nil || current.UID != service.UID || !b.selector.Wants(current) {
		return service.Status.LoadBalancer.DeepCopy(), nil // EnsureLoadBalancerDeleted will follow.
	}
	assignment, notices, err := b.allocator.assign(ctx, current)
	state := report.Served()
	if assignment.Stage != record.StageDone {
		state = stageNotice(assignment)
	}
	if refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); refused {
		state = refusal.Notice
	} else if err != nil {
		return nil, err
	}
	if err := b.publish(ctx, current, assignment, state, notices); err != nil {
		return nil, err
	}
	b.allocator.published(current.UID, assignment)
	if assignment.Stage != record.StageDone {
		// The stock controller writes the result if it differs from its own copy of the Service.
		return service.Status.LoadBalancer.DeepCopy(), err
	}
	return assignment.Status(), err
}

// publish patches the Service's status where it differs, and emits an Event for each change.
func (b *Balancers) publish(
	ctx context.Context,
	service *v1.Service,
	a record.Assignment,
	state loadbalancer.Notice,
	notices []loadbalancer.Notice,
) error {
	var patch report.Patch
	set := func(conditionType string, holds bool, notice loadbalancer.Notice) bool {
		last := meta.FindStatusCondition(service.Status.Conditions, conditionType)
		condition := report.Condition(last, conditionType, holds, notice)
		if equality.Semantic.DeepEqual(last, condition) {
			return false
		}
		patch.SetCondition(condition)
		return true
	}
	// Notices about ignored settings go into the condition's message, so
	// that their Events are emitted only when they change.
	for _, notice := range notices {
		state.Message += "; " + notice.Message
	}
	toEmit := b.lostToNodes(service, a)
	if set(report.ConditionInSync, !state.Reason.Warns(), state) {
		toEmit = append(toEmit, notices...)
		if state.Reason.Warns() {
			toEmit = append(toEmit, state)
		}
	}
	if len(a.Addresses) > 0 {
		set(a.ConditionType(), true, loadbalancer.Notice{Reason: loadbalancer.ReasonAssigned, Message: a.Message()})
		dropAssignments(&patch, service, a.ConditionType())
		contested := state.Reason == loadbalancer.ReasonStatusContested
		if !contested && !a.ShownBy(service) {
			patch.SetIngress(a.Status().Ingress...)
		}
		if !contested && !slices.Equal(a.Addresses, record.Read(service).Addresses) {
			toEmit = append(toEmit,
				loadbalancer.Noticef(loadbalancer.ReasonAssigned, "Assigned %s from pool %s", a.Addresses, a.Pool))
		}
	} else if record.IsAssigned(service) {
		// Its status names a node's or another Service's address, which agents must not serve for it.
		dropAssignments(&patch, service, "")
		if state.Reason != loadbalancer.ReasonStatusContested {
			patch.SetIngress()
		}
	}
	if err := patch.Send(ctx, b.client, service); err != nil {
		return err
	}
	for _, notice := range toEmit {
		report.Emit(klog.FromContext(ctx).WithValues("service", klog.KObj(service)), b.recorder, service, notice)
	}
	return nil
}

// dropAssignments removes the conditions that can hold an assignment, apart from one.
func dropAssignments(patch *report.Patch, service *v1.Service, except string) {
	for _, conditionType := range []string{record.ConditionAssigned, record.ConditionAssignedV2} {
		if conditionType != except && meta.FindStatusCondition(service.Status.Conditions, conditionType) != nil {
			patch.DropCondition(conditionType)
		}
	}
}

// lostToNodes returns a notice if publishing an assignment takes nodes' addresses out of the status.
func (b *Balancers) lostToNodes(service *v1.Service, a record.Assignment) []loadbalancer.Notice {
	shown := record.Read(service).Addresses
	// Another controller's status stays while we have no address to put in its place.
	if slices.Equal(shown, a.Addresses) || len(a.Addresses) == 0 && !record.IsAssigned(service) || len(shown) == 0 {
		return nil
	}
	pc := b.poolConfig()
	lost := slices.DeleteFunc(shown, func(addr netip.Addr) bool { return !pc.isNodeIP(addr) })
	if len(lost) == 0 {
		return nil
	}
	return []loadbalancer.Notice{
		loadbalancer.Noticef(loadbalancer.ReasonIPLost,
			"The Service does not keep %s, because a node's own address cannot be a VIP", lost),
	}
}

// EnsureLoadBalancerDeleted implements cloudprovider.LoadBalancer. Agents stop
// serving a Service as soon as it is terminating or of another type.
func (b *Balancers) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	unlock, err := b.queue.Lock(ctx, cache.MetaObjectToName(service))
	if err != nil {
		return err
	}
	defer unlock()
	if current, err := b.services.Services(service.Namespace).Get(service.Name); err == nil &&
		current.UID == service.UID && lbclass.Has(current) && b.selector.Wants(current) {
		// The Service has come back with a class of ours. Only the stock finalizer is left to remove.
		return nil
	}
	return b.release(ctx, service)
}

// release frees a Service's addresses, and takes our marks off it.
func (b *Balancers) release(ctx context.Context, service *v1.Service) error {
	var patch report.Patch
	if service.DeletionTimestamp == nil && !b.selector.Wants(service) {
		patch.DropCondition(report.ConditionInSync)
		patch.DropCondition(record.ConditionAssigned)
		patch.DropCondition(record.ConditionAssignedV2)
	}
	if lbclass.Releases(service) {
		patch.Metadata.DropFinalizers = []string{lbclass.Finalizer}
	}
	if err := patch.Send(ctx, b.client, service); err != nil {
		return err
	}
	b.allocator.release(service.UID)
	return nil
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*loadbalancer.RefusalError](err)
	return refused
}

func wasRefused(service *v1.Service) bool {
	return meta.IsStatusConditionPresentAndEqual(service.Status.Conditions, report.ConditionInSync,
		metav1.ConditionFalse)
}
