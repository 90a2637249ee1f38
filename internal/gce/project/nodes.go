package project

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/inventory"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// rejectedFor is how long a VM that the API has refused as a member is not offered again.
const rejectedFor = time.Minute

// ErrRejected is a step that failed because of one VM. The next plan leaves that VM out.
var ErrRejected = errors.New("a VM was refused as a member")

// nodeCache spares each of thousands of Services the matching of Nodes with VMs.
type nodeCache struct {
	mu    sync.Mutex
	state inventory.State
	set   planner.NodeSet
}

// NodeSet returns the VMs of the current nodes. A node that is new since the
// last listing of its zone causes another, which all Services share.
func (p *Project) NodeSet(ctx context.Context) (planner.NodeSet, error) {
	survey, err := p.vms.Survey(ctx, p.cluster.Nodes())
	if err != nil {
		return planner.NodeSet{}, err
	}
	survey.Update(ctx, false)

	p.nodes.mu.Lock()
	defer p.nodes.mu.Unlock()
	if state := survey.State(); state != p.nodes.state {
		var nodes []planner.Node
		for _, lookup := range survey.Lookups() {
			nodes = append(nodes, nodeOf(lookup))
		}
		p.nodes.state, p.nodes.set = state, planner.NewNodeSet(p.cfg, nodes)
	}
	return p.nodes.set, context.Cause(ctx)
}

func nodeOf(lookup inventory.Lookup) planner.Node {
	vm := lookup.VM
	node := planner.Node{
		Node: lookup.Node, VM: model.VMIn(vm.ID.Zone, vm.ID.Name),
		Found: lookup.Err == nil, Tags: vm.Tags, Unreadable: lookup.Unreadable,
	}
	if len(vm.Interfaces) > 0 {
		first := vm.Interfaces[0]
		node.Subnetwork, node.IP, node.HasIPv6 = first.Subnetwork, first.Internal, first.IPv6.IsValid()
	}
	if lookup.Err != nil && !errors.Is(lookup.Err, refresh.ErrSlow) {
		node.Problem = lookup.Err.Error()
	}
	return node
}

// AwaitZones is for a balancer that has no member to go on with. It waits for the
// zones that are slow, and reports whether there were any. If not, it returns the failures of the others.
func (p *Project) AwaitZones(ctx context.Context, members model.Kind) (waited bool, err error) {
	survey, err := p.vms.Survey(ctx, p.cluster.Nodes())
	if err != nil {
		return false, err
	}
	waited, errs := survey.AwaitSlow(ctx), []error{survey.Err()}
	for zone, err := range p.zoneFailures(members) {
		if errors.Is(err, refresh.ErrSlow) {
			waited, _ = true, p.zoneList(members, zone).Ensure(ctx, recently())
		} else {
			errs = append(errs, err)
		}
	}
	if waited {
		return true, context.Cause(ctx)
	}
	return false, errors.Join(errs...)
}

// rejections remembers the VMs that the API has refused as members. One such
// VM fails a whole call, and would keep the good ones of its zone out.
type rejections struct {
	mu  sync.Mutex
	vms map[membership]rejection
}

type membership struct {
	kind model.Kind
	vm   model.VM
}

type rejection struct {
	why string
	at  time.Time
}

// learn wraps ErrRejected around an error that names a VM as its cause. No field says which VM it is.
func (r *rejections) learn(action model.Action, err error) error {
	failure, fromAPI := errors.AsType[*cloudapi.Error](err)
	if !fromAPI || failure.Class != cloudapi.Invalid && failure.Class != cloudapi.NotFound {
		return err
	}
	vm, named := vmNamedIn(failure.Message)
	kind := action.Resource.Key().Kind
	switch {
	case named && action.Op == model.AddMembers && slices.Contains(action.Members, vm):
	case named && kind == model.KindBackendService:
		// A group with a VM that is in another balancer's group is refused only when it is attached.
		kind = model.KindInstanceGroup
	default:
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.vms == nil {
		r.vms = map[membership]rejection{}
	}
	r.vms[membership{kind, vm}] = rejection{why: failure.Message, at: time.Now()}
	return fmt.Errorf("%w: %w", ErrRejected, err)
}

func vmNamedIn(message string) (model.VM, bool) {
	for quoted := range strings.SplitSeq(message, "'") {
		if link, err := cloudapi.ParseLink(quoted); err == nil && link.Collection == "instances" {
			return model.VMIn(link.Location(), link.Name), true
		}
	}
	return "", false
}

// since returns the rejections that are recent, or were at the given time. A sync
// passes its start, so that it does not begin again with VMs that it has tried.
func (r *rejections) since(began time.Time) map[model.Kind]map[model.VM]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.vms, func(_ membership, rejected rejection) bool { return time.Since(rejected.at) > time.Hour })
	byKind := map[model.Kind]map[model.VM]string{}
	for member, rejected := range r.vms {
		if began.Sub(rejected.at) < rejectedFor {
			if byKind[member.kind] == nil {
				byKind[member.kind] = map[model.VM]string{}
			}
			byKind[member.kind][member.vm] = rejected.why
		}
	}
	return byKind
}
