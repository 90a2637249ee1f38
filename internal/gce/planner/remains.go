package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// Region is the balancers of every cluster in a region, with the project's health checks and firewalls.
type Region struct {
	// Resources has all of a backend service's groups, whichever cluster they belong to.
	Resources model.Resources
	// VMs holds those that exist, running or not.
	VMs map[model.VM]bool
}

// Remains is what a region holds of one cluster.
type Remains struct {
	Balancers []Leftover
	// Shared holds the cluster's shared resources that only its proven balancers use, in the order of deletion.
	Shared []model.Key
	// Kept describes the cluster's resources that something else uses, and the addresses that were kept on purpose.
	Kept []string
	// VMs are the members of its balancers that exist. They suggest that the cluster does too.
	VMs []model.VM
}

// Leftover is the resources that are named after one Service.
type Leftover struct {
	Provenance
	Base model.Base
	// Keys are in the order of deletion.
	Keys []model.Key
}

// ClusterIDs returns the sorted IDs that descriptions and the names of shared resources hold.
func (r Region) ClusterIDs() []string {
	var ids []string
	for key, resource := range r.Resources {
		switch {
		case key.Base() != "":
			ids = append(ids, model.OwnerOf(resource).Cluster)
		case key.Kind != model.KindFirewall:
			ids = append(ids, model.ClusterIDIn(key.Name))
		case strings.HasSuffix(key.Name, "-hc"):
			ids = append(ids, model.ClusterIDIn(strings.TrimSuffix(strings.TrimSuffix(key.Name, "-hc"), "-http")))
		}
	}
	return model.Without(model.Set(ids), []string{""})
}

// RemainsOf returns what is left of the cluster with cfg's ID, if none of its Services exists any more.
func (r Region) RemainsOf(cfg model.Config) Remains {
	grouped := map[model.Base]model.Resources{}
	for key, resource := range r.Resources {
		if grouped[key.Base()] == nil {
			grouped[key.Base()] = model.Resources{}
		}
		grouped[key.Base()].Add(resource)
	}
	delete(grouped, "")

	var remains Remains
	doomed := map[model.Key]bool{}
	for _, base := range slices.Sorted(maps.Keys(grouped)) {
		leftover := Leftover{Base: base, Provenance: traceByID(cfg, grouped[base]), Keys: grouped[base].Keys()}
		vms := r.existingMembers(leftover.Keys)
		if len(leftover.Ours) > 0 {
			remains.VMs = model.Set(remains.VMs, vms)
		} else if len(leftover.Theirs)+len(vms) > 0 || !slices.ContainsFunc(leftover.Keys, isRegional) {
			// A check or a firewall on its own may serve a balancer in another region.
			continue
		}
		for _, key := range leftover.Keys {
			doomed[key] = leftover.Proven()
		}
		remains.Balancers = append(remains.Balancers, leftover)
	}

	groups := slices.DeleteFunc(r.Resources.Keys(), func(key model.Key) bool {
		return key.Kind != model.KindInstanceGroup || key.Name != cfg.GroupName()
	})
	remains.VMs = model.Set(remains.VMs, r.existingMembers(groups))
	if cfg.UnmanagedGroups {
		groups = nil
	}
	shared := inOrder(slices.Concat(groups, cfg.SharedKeys()), model.KindBackendService, model.KindInstanceGroup,
		model.KindHealthCheck, model.KindHTTPHealthCheck, model.KindFirewall)
	for _, key := range shared {
		if r.Resources.Has(key) && remains.canDelete(key, r.userOf(cfg, key, doomed)) {
			doomed[key], remains.Shared = true, append(remains.Shared, key)
		}
	}
	for i, leftover := range remains.Balancers {
		keys := slices.DeleteFunc(leftover.Keys, func(key model.Key) bool {
			address, isAddress := model.Find[model.Address](r.Resources, key)
			return leftover.Proven() && isAddress && !remains.canRelease(cfg, address, r.userOf(cfg, key, doomed))
		})
		// The address goes last, because its description proves the rest if a deletion is cut short.
		remains.Balancers[i].Keys = inOrder(keys, model.KindFirewall, model.KindForwardingRule, model.KindTargetPool,
			model.KindBackendService, model.KindEndpointGroup, model.KindRegionHealthCheck, model.KindHealthCheck,
			model.KindHTTPHealthCheck, model.KindAddress)
	}
	remains.Balancers = slices.DeleteFunc(remains.Balancers, func(l Leftover) bool { return len(l.Keys) == 0 })
	return remains
}

// traceByID goes by the cluster ID alone. A pool's members prove nothing
// once the cluster is gone, because another's VMs may have taken their names.
func traceByID(cfg model.Config, resources model.Resources) Provenance {
	evidence := model.Resources{}
	for _, resource := range resources {
		if backend, ok := resource.(model.BackendService); ok {
			backend.Groups = slices.DeleteFunc(slices.Clone(backend.Groups), func(group model.Key) bool {
				return group.Name != cfg.GroupName()
			})
			resource = backend
		}
		evidence.Add(model.WithMembers(resource, nil))
	}
	return Trace(cfg, evidence, NodeSet{})
}

func isRegional(key model.Key) bool {
	return key.Kind != model.KindFirewall && key.Kind != model.KindHealthCheck && key.Kind != model.KindHTTPHealthCheck
}

func inOrder(keys []model.Key, kinds ...model.Kind) []model.Key {
	slices.SortStableFunc(keys, func(a, b model.Key) int {
		return slices.Index(kinds, a.Kind) - slices.Index(kinds, b.Kind)
	})
	return keys
}

func (r Region) existingMembers(keys []model.Key) []model.VM {
	var vms []model.VM
	for _, key := range keys {
		vms = append(vms, model.MembersOf(r.Resources[key])...)
	}
	return slices.DeleteFunc(vms, func(vm model.VM) bool { return !r.VMs[vm] })
}

// canDelete records a resource as kept if it has a user.
func (r *Remains) canDelete(key model.Key, user string) bool {
	if user != "" {
		r.Kept = append(r.Kept, fmt.Sprintf("%s %s, which %s uses", key.Kind, key, user))
	}
	return user == ""
}

// canRelease is canDelete for an address, which may also have been kept on purpose.
func (r *Remains) canRelease(cfg model.Config, address model.Address, user string) bool {
	if user == "" && address.KeptBy != "" {
		r.Kept = append(r.Kept, DescribeKept(cfg, address))
		return false
	}
	return r.canDelete(address.Key(), user)
}

// DescribeKept says that an address was kept on purpose, and how to release it.
func DescribeKept(cfg model.Config, address model.Address) string {
	return fmt.Sprintf("address %s (%s, of Service %s), which annotation %s has kept. To release it: "+
		"gcloud compute addresses delete %[1]s --project=%[5]s --region=%[6]s",
		address.Name, address.IP, address.Owner.Service, annotationKeepAddress, cfg.Project, cfg.Region)
}

// userOf names something that uses a resource and is not to be deleted, or returns "".
func (r Region) userOf(cfg model.Config, key model.Key, doomed map[model.Key]bool) string {
	address, _ := model.Find[model.Address](r.Resources, key)
	if address.Occupied() {
		return address.Occupant.Collection + "/" + address.Occupant.Name
	}
	users := model.All(r.Resources, func(resource model.Resource) bool {
		if doomed[resource.Key()] {
			return false
		}
		switch user := resource.(type) {
		case model.ForwardingRule:
			return cfg.KeyOf(user.Target) == key || user.IP == address.IP && user.Subnetwork == address.Subnetwork
		case model.BackendService:
			return cfg.KeyOf(user.Check) == key || slices.Contains(user.Groups, key)
		case model.TargetPool:
			return cfg.KeyOf(user.Check) == key
		case model.HealthCheck:
			return key.Kind == model.KindFirewall && model.ProbeFirewall(user.Key()) == key
		default:
			return false
		}
	})
	if len(users) == 0 {
		return ""
	}
	return fmt.Sprintf("%s %s", users[0].Key().Kind, users[0].Key())
}
