package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// servicePlan is one entry of the JSON output.
type servicePlan struct {
	Service string   `json:"service"`
	Steps   []step   `json:"steps"`
	Notices []notice `json:"notices,omitempty"`
	// Skipped says why the controller leaves the Service alone, and Refused why it
	// cannot serve it. A paused Service is skipped, and has the steps that wait.
	Skipped string  `json:"skipped,omitempty"`
	Refused *notice `json:"refused,omitempty"`
}

type step struct {
	Verb        loadbalancer.Verb `json:"verb"`
	Kind        string            `json:"kind"`
	Name        string            `json:"name"`
	Differences []difference      `json:"differences,omitempty"`
	Why         string            `json:"why,omitempty"`
	Interrupts  bool              `json:"interrupts"`
	ChangesIP   bool              `json:"changesIP"`
}

type difference struct {
	Field string `json:"field"`
	Old   string `json:"old,omitempty"`
	New   string `json:"new"`
}

type notice struct {
	Reason  loadbalancer.Reason `json:"reason"`
	Message string              `json:"message"`
}

func stepOf[A any](s loadbalancer.Step[A], changesIP bool) step {
	shown := step{Verb: s.Verb, Kind: s.Kind, Name: s.Name, Why: s.Why, Interrupts: s.Interrupts, ChangesIP: changesIP}
	for _, d := range s.Differences {
		shown.Differences = append(shown.Differences, difference(d))
	}
	return shown
}

// planOf turns a preview's notices and error into a servicePlan. It returns an error only for a failed read.
func planOf(service *v1.Service, notices []loadbalancer.Notice, err error) (servicePlan, error) {
	plan := servicePlan{Service: nameOf(service), Steps: []step{}}
	for _, n := range notices {
		// Skip this notice, because the step is already marked as interrupting.
		if n.Reason != loadbalancer.ReasonInterrupting {
			plan.Notices = append(plan.Notices, notice(n))
		}
	}
	switch refusal, refused := errors.AsType[*loadbalancer.RefusalError](err); {
	case errors.Is(err, gce.ErrElsewhere):
		plan.Skipped = err.Error()
	case refused:
		plan.Refused = new(notice(refusal.Notice))
	case err != nil:
		return plan, fmt.Errorf("%s: %w", plan.Service, err)
	}
	return plan, nil
}

func planOfPreview(service *v1.Service, preview gce.Preview, err error) (servicePlan, error) {
	plan, err := planOf(service, preview.Notices, err)
	plan.Skipped = cmp.Or(plan.Skipped, preview.Paused)
	for i, s := range preview.Steps {
		plan.Steps = append(plan.Steps, stepOf(s, slices.Contains(preview.ChangesIP, i)))
	}
	return plan, err
}

// plansOnGCE plans the Services concurrently. Those that name the same IP are
// planned in order, so that each sees the ports that the earlier ones will take.
func plansOnGCE(ctx context.Context, reconciler *gce.Reconciler, services []*v1.Service) ([]servicePlan, error) {
	queues := map[string][]int{}
	for i, service := range services {
		key := cmp.Or(strings.TrimSpace(service.Spec.LoadBalancerIP), nameOf(service))
		queues[key] = append(queues[key], i)
	}
	plans := make([]servicePlan, len(services))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelServices)
	for _, queue := range queues {
		group.Go(func() error {
			var earlier []gce.Preview
			for _, i := range queue {
				preview, err := reconciler.Preview(ctx, services[i], earlier...)
				plans[i], err = planOfPreview(services[i], preview, err)
				if err != nil {
					return err
				}
				earlier = append(earlier, preview)
			}
			return nil
		})
	}
	return plans, group.Wait()
}

func planOnMetal(cluster *metalinspect.Cluster, service *v1.Service) (servicePlan, error) {
	change, err := cluster.Preview(service)
	plan, err := planOf(service, change.Notices, err)
	if change.Step != nil {
		plan.Steps = append(plan.Steps, stepOf(*change.Step, change.ChangesIP))
	}
	return plan, err
}

// forEach calls read for several Services at a time, and keeps their order.
func forEach[T any](
	ctx context.Context, services []*v1.Service, limit int, read func(context.Context, *v1.Service) (T, error),
) ([]T, error) {
	results := make([]T, len(services))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, service := range services {
		group.Go(func() (err error) {
			results[i], err = read(ctx, service)
			return err
		})
	}
	return results, group.Wait()
}

func (c *cli) planCommand(name string) *cobra.Command {
	var files []string
	var recursive, rollback, detailedExitCode bool
	cmd := &cobra.Command{
		Use:   "plan [SERVICE]",
		Short: "Print what the controller would do now",
		Long: "Print the steps that the controller would take now, from its own planner.\n" +
			"Nothing is written to the cloud or the cluster, so this is safe while another controller runs.\n" +
			"A plan does not show whether the controller can start and may take those steps: doctor checks that.",
		Example: examples(name,
			"Every Service, in every namespace", "plan --cloud-config gce.conf",
			"An edit, before kubectl apply", "plan --cloud-config gce.conf -f service.yaml",
			"What must be put right before going back to the upstream provider",
			"plan --cloud-config gce.conf --rollback",
			"Without the controller's file", "plan web -n shop --project acme --zone us-central1-a --network default"),
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.completeService,
		RunE: func(cmd *cobra.Command, args []string) error {
			// Read the files first, so that a bad one is reported even without a cluster.
			edits, err := c.readManifests(files, recursive)
			if err != nil {
				return err
			}
			live, err := c.listServices(cmd.Context())
			if err != nil {
				return err
			}
			all, chosen, err := c.chooseAfter(edits, live, args)
			if err != nil {
				return err
			}
			var changes bool
			if rollback {
				changes, err = c.planRollback(cmd.Context(), all, chosen)
			} else {
				changes, err = c.plan(cmd.Context(), live, all, chosen)
			}
			if err == nil && changes && detailedExitCode {
				return errFindings
			}
			return err
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil,
		"A manifest to preview, a directory of them, or - for standard input. May be repeated.")
	cmd.Flags().BoolVarP(&recursive, "recursive", "R", false, "Also read the directories within those of --filename.")
	c.addSelectorFlag(cmd)
	cmd.Flags().BoolVar(&rollback, "rollback", false, "List what the upstream GCE provider would rebuild or trip over.")
	cmd.Flags().BoolVar(&detailedExitCode, "detailed-exitcode", false,
		"Exit 0 for no change, 2 for changes and 1 for an error.")
	cmd.MarkFlagsMutuallyExclusive("filename", "rollback")
	return cmd
}

// chooseAfter returns all Services after the edits, and those to plan. With edits, only the edited ones are chosen
// from.
func (c *cli) chooseAfter(edits []edit, live []*v1.Service, args []string) (all, chosen []*v1.Service, err error) {
	all, chosen = live, live
	if len(edits) > 0 {
		all, chosen, err = c.applied(live, edits)
		if err == nil {
			err = c.warnOfUnserved(chosen)
		}
	}
	if err == nil {
		chosen, err = c.choose(chosen, args)
	}
	return all, chosen, err
}

// plan prints the plans of the chosen Services. live is the cluster's
// Services now, and all is those after the edits.
func (c *cli) plan(ctx context.Context, live, all, chosen []*v1.Service) (changes bool, err error) {
	var plans []servicePlan
	if c.onMetal(ctx) {
		var cluster *metalinspect.Cluster
		cluster, err = metalinspect.Open(ctx, c.client, live, c.gce.CloudConfig)
		if err == nil {
			plans, err = forEach(ctx, chosen, 1, func(_ context.Context, s *v1.Service) (servicePlan, error) {
				return planOnMetal(cluster, s)
			})
		}
	} else {
		var reconciler *gce.Reconciler
		reconciler, err = c.openGCE(ctx, all)
		if err == nil {
			plans, err = plansOnGCE(ctx, reconciler, chosen)
		}
	}
	c.progress.stop()
	if err != nil {
		return false, err
	}

	total := tally(plans)
	if c.output == outputJSON {
		err = printJSON(c.out, struct {
			Services []servicePlan `json:"services"`
		}{plans})
	} else {
		c.printPlans(plans, total)
		c.pointToDoctor(live)
	}
	if err == nil && total.refused > 0 {
		err = fmt.Errorf("%s cannot be served as written", count(total.refused, "Service"))
	}
	return total.steps > 0, err
}
