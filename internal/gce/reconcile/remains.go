package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/planner"
	"github.com/holdfast-lb/holdfast/internal/gce/project"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Region finds and deletes what deleted clusters have left in a region. It needs no API server.
type Region struct {
	// Config needs only the project, the region, the network's project, and what is unmanaged or paused.
	Config model.Config
	API    *cloudapi.Client
}

// Remains is what a region holds of one cluster.
type Remains struct {
	ClusterID string
	Orphans   []Orphan
	// Shared names the cluster's shared resources. Of all its resources, Kept names
	// those that are in use or were kept on purpose.
	Shared, Kept []string
	// VMs are the members of its balancers that exist. They suggest that the cluster does too.
	VMs []model.VM

	found planner.Remains
}

// Clusters returns the remains of each cluster ID in the region, whether or not the cluster is gone.
func (r Region) Clusters(ctx context.Context) ([]Remains, error) {
	region, err := project.ListRegion(ctx, r.Config, r.API)
	if err != nil {
		return nil, err
	}
	var all []Remains
	for _, id := range region.ClusterIDs() {
		all = append(all, r.remainsIn(region, id))
	}
	return all, nil
}

// Remains returns what the region holds of one cluster.
func (r Region) Remains(ctx context.Context, clusterID string) (Remains, error) {
	region, err := project.ListRegion(ctx, r.Config, r.API)
	if err != nil {
		return Remains{}, err
	}
	return r.remainsIn(region, clusterID), nil
}

func (r Region) remainsIn(region planner.Region, clusterID string) Remains {
	r.Config.ClusterID = clusterID
	found := region.RemainsOf(r.Config)
	remains := Remains{
		ClusterID: clusterID, Shared: describeKeys(found.Shared), Kept: found.Kept, VMs: found.VMs, found: found,
	}
	for _, leftover := range found.Balancers {
		orphan := newOrphan(leftover.Base, leftover.Provenance)
		orphan.Resources = describeKeys(leftover.Keys)
		remains.Orphans = append(remains.Orphans, orphan)
	}
	return remains
}

// Delete deletes the proven remains that were shown, as far as a later look has found the same.
func (r Region) Delete(ctx context.Context, shown, current Remains, onDeleted func(resource string)) error {
	if err := planner.Paused(r.Config, nil); err != nil {
		return err
	}
	remove := func(key model.Key) error {
		err := project.Delete(ctx, r.Config, r.API, key)
		if err == nil {
			onDeleted(describeKey(key))
		}
		return err
	}
	var errs []error
	var addresses []model.Key
	for _, leftover := range shown.found.Balancers {
		same := func(l planner.Leftover) bool { return l.Proven() && slices.Equal(l.Keys, leftover.Keys) }
		if !leftover.Proven() {
			continue
		}
		if !slices.ContainsFunc(current.found.Balancers, same) {
			errs = append(errs, errChanged(string(leftover.Base)))
			continue
		}
		for _, key := range leftover.Keys {
			if key.Kind == model.KindAddress {
				addresses = append(addresses, key)
			} else if err := remove(key); err != nil {
				errs = append(errs, err)
				break
			}
		}
	}
	if len(errs) > 0 {
		// A balancer that is left may use any of those, and they prove whose it is.
		return errors.Join(append(errs, errors.New("addresses and shared resources were left for another run"))...)
	}
	for _, key := range addresses {
		errs = append(errs, remove(key))
	}
	return errors.Join(append(errs, removeShared(shown.found.Shared, current.found.Shared, remove))...)
}

func removeShared(shown, current []model.Key, remove func(model.Key) error) error {
	var errs []error
	var needed []model.Key
	for _, key := range shown {
		if slices.Contains(needed, key) {
			continue
		}
		err := errChanged(describeKey(key))
		if slices.Contains(current, key) {
			err = remove(key)
		}
		if err != nil {
			// Checks and firewalls are global. Only the refusal to delete a check
			// shows that a balancer in another region still needs its firewall.
			errs, needed = append(errs, err), append(needed, model.ProbeFirewall(key))
		}
	}
	return errors.Join(errs...)
}

func errChanged(name string) error {
	return fmt.Errorf("%s has changed since it was listed, and was not deleted", name)
}

func describeKey(key model.Key) string { return fmt.Sprintf("%s %s", key.Kind, key) }

func describeKeys(keys []model.Key) []string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = describeKey(key)
	}
	return texts
}
