package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/gce/reconcile"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	gceinspect "github.com/holdfast-lb/holdfast/provider/gce/inspect"
)

const (
	// namesShown is how many Services or VMs a line names.
	namesShown = 3
	keptTitle  = "The cluster's, but never deleted:"
)

func (c *cli) openRegion(ctx context.Context) (reconcile.Region, error) {
	switch {
	case c.provider == providerMetal:
		return reconcile.Region{}, errors.New("only a cluster on GCE has a cluster ID")
	case *c.kube.Namespace != "":
		return reconcile.Region{}, errors.New("--namespace goes with neither --cluster-id nor --list-clusters")
	}
	c.progress.begin("Reading the project")
	c.gce.OnWarning, c.gce.OnCall = c.warn, c.progress.count
	return gceinspect.OpenRegion(ctx, c.gce)
}

// clusterSummary is what tells one cluster from another, once only its ID is left.
type clusterSummary struct {
	ClusterID string     `json:"clusterID"`
	Resources int        `json:"resources"`
	Services  []string   `json:"services"`
	VMs       []model.VM `json:"vms"`
}

func summarise(remains reconcile.Remains) clusterSummary {
	summary := clusterSummary{
		ClusterID: remains.ClusterID, Resources: len(remains.Shared),
		Services: []string{}, VMs: append([]model.VM{}, remains.VMs...),
	}
	for _, orphan := range remains.Orphans {
		if orphan.Proven {
			summary.Resources += len(orphan.Resources)
			summary.Services = append(summary.Services, orphan.Service)
		}
	}
	slices.Sort(summary.Services)
	return summary
}

func (c *cli) listClusters(ctx context.Context) error {
	region, err := c.openRegion(ctx)
	if err != nil {
		return err
	}
	clusters, err := region.Clusters(ctx)
	c.progress.stop()
	if err != nil {
		return err
	}
	summaries, rows := make([]clusterSummary, len(clusters)), make([]row, len(clusters))
	for i, remains := range clusters {
		s := summarise(remains)
		summaries[i] = s
		rows[i] = row{plain, []string{s.ClusterID, strconv.Itoa(s.Resources), firstFew(s.VMs), firstFew(s.Services)}}
	}
	if c.output == outputJSON {
		return printJSON(c.out, struct {
			Clusters []clusterSummary `json:"clusters"`
		}{summaries})
	}
	c.out.table([]string{"CLUSTER ID", "RESOURCES", "VMS THAT EXIST", "SERVICES"}, rows)
	return nil
}

func firstFew[T ~string](names []T) string {
	if len(names) == 0 {
		return "none"
	}
	var shown []string
	for _, name := range names[:min(len(names), namesShown)] {
		shown = append(shown, string(name))
	}
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-namesShown)
	}
	return strings.Join(shown, ", ")
}

func (c *cli) orphansOfDeletedCluster(ctx context.Context, flags orphansFlags) error {
	if flags.clusterID == "" || len(validation.IsDNS1035Label("k8s-"+flags.clusterID+"-node")) > 0 {
		return fmt.Errorf("--cluster-id=%q is not a cluster ID; --list-clusters shows them", flags.clusterID)
	}
	region, err := c.openRegion(ctx)
	if err != nil {
		return err
	}
	shown, err := region.Remains(ctx, flags.clusterID)
	c.progress.stop()
	if err != nil {
		return err
	}
	if err := c.printRemains(shown); err != nil {
		return err
	}
	resources := summarise(shown).Resources
	if resources == 0 {
		c.warn(fmt.Sprintf("%s has nothing of the cluster %s to delete; --list-clusters shows the IDs there",
			region.Config.Region, flags.clusterID))
	}
	if !flags.remove || resources == 0 {
		return nil
	}
	if err := checkGone(shown, flags); err != nil {
		return err
	}
	question := fmt.Sprintf("Is the cluster %s gone for good? Delete its %s, and release the IPs?",
		flags.clusterID, count(resources, "resource"))
	if !flags.yes && !c.confirm(ctx, question) {
		return errors.New("nothing was deleted")
	}
	// The prompt may have waited for long.
	current, err := region.Remains(ctx, flags.clusterID)
	if err != nil {
		return err
	}
	if err := checkGone(current, flags); err != nil {
		return err
	}
	return region.Delete(ctx, shown, current, func(resource string) { c.errOut.line(plain, "deleted %s", resource) })
}

func checkGone(remains reconcile.Remains, flags orphansFlags) error {
	if len(remains.VMs) == 0 || flags.ignoreVMs {
		return nil
	}
	return fmt.Errorf("nothing was deleted, because VMs of the cluster's load balancers exist: %s\n"+
		"If the cluster runs, leave out --cluster-id, so that its Services are read. If it is gone, add --ignore-vms",
		firstFew(remains.VMs))
}

func (c *cli) printRemains(remains reconcile.Remains) error {
	orphans := make([]gce.Orphan, len(remains.Orphans))
	for i, orphan := range remains.Orphans {
		orphans[i] = gce.Orphan(orphan)
	}
	if c.output == outputJSON {
		return printJSON(c.out, struct {
			Orphans []gce.Orphan `json:"orphans"`
			Shared  []string     `json:"shared,omitempty"`
			Kept    []string     `json:"kept,omitempty"`
			VMs     []model.VM   `json:"vms,omitempty"`
		}{orphans, remains.Shared, remains.Kept, remains.VMs})
	}
	for _, orphan := range orphans {
		c.printOrphan(orphan)
	}
	c.printSection(heading, "Shared by the cluster's Services:", remains.Shared)
	c.printSection(caution, keptTitle, remains.Kept)
	c.out.line(plain, "%s and %s.", count(len(orphans), "orphan"), count(len(remains.Shared), "shared resource"))
	if len(remains.VMs) > 0 {
		c.out.line(danger, "This cluster may still run. VMs of its load balancers exist: %s.", firstFew(remains.VMs))
	}
	return nil
}
