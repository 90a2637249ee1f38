package project

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/planner"
)

const maxVMListings = 3

// vmListing holds the VMs of the nodes that there were when it began.
type vmListing struct {
	instances map[string]model.Instance
	nodes     map[string]types.UID
	began     tick
}

// fleet returns the VMs of the current nodes. A node that is new since the
// last listing causes another, which all Services share.
func (p *Project) fleet(ctx context.Context) (planner.Fleet, error) {
	var after tick
	for attempt := 1; ; attempt++ {
		if err := p.vmList.ensure(ctx, after); err != nil {
			return planner.Fleet{}, err
		}
		// While nodes keep arriving, the newest wait for their own update.
		listing, nodes := p.vms.Load(), p.cluster.Nodes()
		if listing.covers(nodes) || attempt == maxVMListings {
			return planner.FleetOf(p.cfg, nodes, listing.instances), nil
		}
		after = listing.began
	}
}

func (p *Project) loadVMs(ctx context.Context, began tick) error {
	nodes := p.cluster.Nodes()
	listing := &vmListing{instances: map[string]model.Instance{}, nodes: make(map[string]types.UID, len(nodes)), began: began}
	byName := make(map[string]*v1.Node, len(nodes))
	prefix := p.cfg.NodeInstancePrefix
	for _, node := range nodes {
		listing.nodes[node.Name], byName[planner.VMName(node)] = node.UID, node
		if !strings.HasPrefix(node.Name, prefix) {
			prefix = ""
		}
	}
	zones, err := p.managedZones(ctx)
	if err != nil {
		return err
	}

	found := make([][]model.Instance, len(zones))
	group, groupCtx := errgroup.WithContext(ctx)
	for i, zone := range zones {
		group.Go(func() error {
			n, call := newNormaliser(p.cfg), p.api.Compute.Instances.List(p.cfg.Project, zone).Fields(listMask(instanceFields))
			if prefix != "" {
				call = call.Filter(matching("name", literal(prefix)+".*"))
			}
			return cloudapi.Pages(groupCtx, p.api, call, func(page *compute.InstanceList) {
				for _, instance := range page.Items {
					if byName[instance.Name] != nil {
						found[i] = append(found[i], n.instance(zone, instance))
					}
				}
			})
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("list the VMs: %w", err)
	}
	for _, instance := range slices.Concat(found...) {
		// Zones can each have a VM of one name. The provider ID then tells which.
		name := instance.VM.Name()
		if _, twin := listing.instances[name]; !twin || strings.HasSuffix(byName[name].Spec.ProviderID, "/"+string(instance.VM)) {
			listing.instances[name] = instance
		}
	}
	if missing := len(byName) - len(listing.instances); missing > 0 {
		klog.FromContext(ctx).Info("Some nodes have no VM in the managed zones, so they are neither added to balancers nor removed",
			"nodes", missing, "zones", zones)
	}
	p.vms.Store(listing)
	return nil
}

func (l *vmListing) covers(nodes []*v1.Node) bool {
	return !slices.ContainsFunc(nodes, func(node *v1.Node) bool {
		uid, seen := l.nodes[node.Name]
		return !seen || uid != node.UID
	})
}

func (p *Project) managedZones(ctx context.Context) ([]string, error) {
	if !p.cfg.MultiZone {
		return []string{p.cfg.Zone}, nil
	}
	if err := p.zoneList.ensure(ctx, 0); err != nil {
		return nil, err
	}
	return *p.zones.Load(), nil
}

func (p *Project) loadZones(ctx context.Context, _ tick) error {
	zones, err := p.api.Zones(ctx, p.cfg.Project, p.cfg.Region)
	if err != nil {
		return fmt.Errorf("list the zones: %w", err)
	}
	p.zones.Store(&zones)
	return nil
}
