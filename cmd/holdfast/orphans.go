package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
)

// orphansFlags are the flags of the orphans command.
type orphansFlags struct {
	remove, yes             bool
	clusterID               string
	listClusters, ignoreVMs bool
}

func (c *cli) orphansCommand(name string) *cobra.Command {
	var flags orphansFlags
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List GCE resources whose Service or cluster is gone",
		Example: examples(name,
			"List them, with the evidence", "orphans --cloud-config gce.conf",
			"Delete those that are provably this cluster's, after asking", "orphans --cloud-config gce.conf --delete",
			"Find the ID of a deleted cluster", "orphans --project acme --zone us-central1-a --list-clusters",
			"Delete what it has left", "orphans --project acme --zone us-central1-a --cluster-id ID --delete"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An empty ID, as from an unset variable, must not fall back on the current context.
			byID := cmd.Flags().Changed("cluster-id")
			switch {
			case flags.yes && !flags.remove:
				return errors.New("--yes needs --delete")
			case flags.ignoreVMs && (!byID || !flags.remove):
				return errors.New("--ignore-vms needs --cluster-id and --delete")
			case flags.listClusters && (byID || flags.remove):
				return errors.New("--list-clusters goes with neither --cluster-id nor --delete")
			case flags.listClusters:
				return c.listClusters(cmd.Context())
			case byID:
				return c.orphansOfDeletedCluster(cmd.Context(), flags)
			default:
				return c.orphansOfLiveCluster(cmd.Context(), flags)
			}
		},
	}
	set := cmd.Flags()
	set.BoolVar(&flags.remove, "delete", false, "Delete the orphans that are provably this cluster's, after asking.")
	set.BoolVar(&flags.yes, "yes", false, "With --delete, do not ask.")
	set.StringVar(&flags.clusterID, "cluster-id", "",
		"The ID of a deleted cluster. All of its load balancers count as orphans, and no API server is asked.")
	set.BoolVar(&flags.listClusters, "list-clusters", false,
		"List the cluster IDs that the region's load balancers have. No API server is asked.")
	set.BoolVar(&flags.ignoreVMs, "ignore-vms", false,
		"With --cluster-id, delete even though VMs of the cluster's load balancers exist.")
	return cmd
}

func (c *cli) orphansOfLiveCluster(ctx context.Context, flags orphansFlags) error {
	_, orphans, err := c.findOrphans(ctx)
	if err == nil {
		err = c.printOrphans(orphans)
	}
	orphans = slices.DeleteFunc(orphans, func(o gce.Orphan) bool { return !o.Proven })
	if err != nil || !flags.remove || len(orphans) == 0 {
		return err
	}
	question := fmt.Sprintf("Delete %s for good, and release the IPs?", count(len(orphans), "proven orphan"))
	if !flags.yes && !c.confirm(ctx, question) {
		return errors.New("nothing was deleted")
	}
	return c.deleteOrphans(ctx, orphans)
}

func (c *cli) findOrphans(ctx context.Context) (*gce.Reconciler, []gce.Orphan, error) {
	defer c.progress.stop()
	services, err := c.listServices(ctx)
	if err != nil {
		return nil, nil, err
	}
	if c.onMetal(ctx) {
		return nil, nil, errors.New("there are no orphans on bare metal: an address lives only in its Service's status")
	}
	reconciler, err := c.openGCE(ctx, services)
	if err != nil {
		return nil, nil, err
	}
	// List the Services again, to catch any that were created while the project was being listed.
	later, err := c.listServices(ctx)
	if err != nil {
		return nil, nil, err
	}
	orphans, err := reconciler.Orphans(ctx, slices.Concat(services, later))
	if only := *c.kube.Namespace; only != "" {
		orphans = slices.DeleteFunc(orphans, func(o gce.Orphan) bool { return !strings.HasPrefix(o.Service, only+"/") })
	}
	return reconciler, orphans, err
}

func (c *cli) printOrphans(found []gce.Orphan) error {
	orphans, kept := []gce.Orphan{}, []string(nil)
	for _, orphan := range found {
		if len(orphan.Resources) > 0 {
			orphans = append(orphans, orphan)
		} else {
			kept = append(kept, orphan.Evidence...)
		}
	}
	if c.output == outputJSON {
		return printJSON(c.out, struct {
			Orphans []gce.Orphan `json:"orphans"`
			Kept    []string     `json:"kept,omitempty"`
		}{orphans, kept})
	}
	var shared []string
	for _, orphan := range orphans {
		var own []string
		for _, resource := range orphan.Resources {
			if strings.Contains(resource, orphan.Name) {
				own = append(own, resource)
			} else if !slices.Contains(shared, resource) {
				shared = append(shared, resource)
			}
		}
		orphan.Resources = own
		c.printOrphan(orphan)
	}
	c.printSection(heading, "Shared, and deleted with the last orphan that uses them:", shared)
	c.printSection(caution, keptTitle, kept)
	c.out.line(plain, "%s.", count(len(orphans), "orphan"))
	return nil
}

func (c *cli) printOrphan(orphan gce.Orphan) {
	c.out.line(heading, "%s, of Service %s", orphan.Name, cmp.Or(orphan.Service, "unknown"))
	for _, resource := range orphan.Resources {
		c.out.line(plain, "  %s", resource)
	}
	if orphan.Proven {
		c.out.line(good, "  Proven to be this cluster's:")
	} else {
		c.out.line(caution, "  Not proven to be this cluster's, so never deleted:")
	}
	for _, fact := range orphan.Evidence {
		c.out.line(plain, "    - %s", fact)
	}
	c.out.line(plain, "")
}

// printSection prints nothing if there are no items.
func (c *cli) printSection(s style, title string, items []string) {
	if len(items) == 0 {
		return
	}
	c.out.line(s, "%s", title)
	for _, item := range items {
		c.out.line(plain, "  %s", item)
	}
	c.out.line(plain, "")
}

func (c *cli) confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(c.errOut.writer, "%s [y/N] ", question)
	answers := make(chan string, 1)
	// A read of the terminal cannot be cancelled. After Ctrl-C it ends with the process.
	go func() {
		answer, _ := bufio.NewReader(c.in).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// deleteOrphans lists the orphans again, because the prompt may have
// waited for long, and deletes only those that are unchanged.
func (c *cli) deleteOrphans(ctx context.Context, agreed []gce.Orphan) error {
	reconciler, current, err := c.findOrphans(ctx)
	if err != nil {
		return err
	}
	for _, orphan := range agreed {
		same := func(o gce.Orphan) bool { return o.Proven && slices.Equal(o.Resources, orphan.Resources) }
		if !slices.ContainsFunc(current, same) {
			err = errors.Join(err, fmt.Errorf("%s has changed since it was listed, and was not deleted", orphan.Name))
			continue
		}
		err = errors.Join(err, reconciler.DeleteOrphan(ctx, orphan, func(step gce.Step) {
			c.errOut.line(plain, "deleted %s %s", step.Kind, step.Name)
		}))
	}
	return err
}
