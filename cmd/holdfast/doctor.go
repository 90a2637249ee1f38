package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	gceinspect "github.com/holdfast-lb/holdfast/provider/gce/inspect"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

type doctorFlags struct {
	controller gceinspect.Controller
	directors  string
	skip       []string
}

func (c *cli) doctorCommand(name string) *cobra.Command {
	var flags doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [-- CONTROLLER-FLAGS]",
		Short: "Check what a switch to Holdfast needs, and list every problem with its cure",
		Long: "Check what a switch to Holdfast needs, and list every problem with its cure. Nothing is written.\n" +
			"The exit code is 0 if all is well, 2 for problems, 3 if a check could not run, and 1 for an error.",
		Example: examples(name,
			"On GCE, with the flags and the account of the controller's pod", "doctor --cloud-config gce.conf",
			"For a controller that runs outside the cluster",
			"doctor --cloud-config gce.conf --controller-user ccm -- --cloud-provider=gce --allocate-node-cidrs=false",
			"On bare metal, without kube-proxy", "doctor --cloud-config holdfast.yaml --skip kube-proxy"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return errors.New("doctor takes no Service, and the controller's flags go after --")
			}
			flags.controller.Args = args
			checks, err := c.runChecks(cmd.Context(), flags)
			c.progress.stop()
			if err == nil {
				err = skipChecks(checks, flags.skip)
			}
			if err != nil {
				return err
			}
			return c.report(checks)
		},
	}
	cmd.Flags().StringVar(&flags.controller.Pod, "controller-pod", "",
		"On GCE, the present controller's pod, as NAMESPACE/NAME. The default is one with --cloud-provider=gce.")
	cmd.Flags().StringVar(&flags.controller.User, "controller-user", "",
		"On GCE, the Kubernetes user that the controller is. The default is its pod's service account.")
	cmd.Flags().StringVar(&flags.directors, "directors", "holdfast-lb.io/director=true",
		"On bare metal, the label selector of the nodes that are to be directors.")
	cmd.Flags().
		StringSliceVar(&flags.skip, "skip", nil, "Checks to leave out of the report and the exit code, by name.")
	return cmd
}

func (c *cli) runChecks(ctx context.Context, flags doctorFlags) (checks []*checkup.Check, err error) {
	services, err := c.listServices(ctx)
	if err != nil {
		return nil, err
	}
	c.progress.begin("Checking")
	if c.onMetal(ctx) {
		if len(flags.controller.Args) > 0 || flags.controller.Pod+flags.controller.User != "" {
			return nil, errors.New("the controller's flags, pod and user are checked only on GCE")
		}
		checks, err = metalinspect.Doctor(ctx, c.client, services, c.gce.CloudConfig, flags.directors)
	} else {
		c.gce.OnWarning, c.gce.OnCall = c.warn, c.progress.count
		checks, err = gceinspect.Doctor(ctx, c.client, services, c.gce, flags.controller)
	}
	if ctx.Err() != nil {
		// Every later check has failed for that reason alone.
		return nil, context.Cause(ctx)
	}
	return checks, err
}

func skipChecks(checks []*checkup.Check, skipped []string) error {
	var names []string
	for _, check := range checks {
		names = append(names, check.Name)
	}
	for _, name := range skipped {
		at := slices.Index(names, name)
		if at < 0 {
			return fmt.Errorf("--skip is %q: the checks are %s", name, strings.Join(names, ", "))
		}
		checks[at] = checkup.New(name)
		checks[at].Result = checkup.Skipped
	}
	return nil
}

// report prints the checks, and returns the error that stands for the exit code.
func (c *cli) report(checks []*checkup.Check) error {
	worst := checkup.Passed
	for _, check := range checks {
		if check.Result != checkup.Skipped {
			worst = checkup.Worse(worst, check.Result)
		}
	}
	if c.output == outputText {
		c.printChecks(checks, worst)
	} else if err := printJSON(c.out, struct {
		Result checkup.Result   `json:"result"`
		Checks []*checkup.Check `json:"checks"`
	}{worst, checks}); err != nil {
		return err
	}
	switch worst {
	case checkup.Problem:
		return errFindings
	case checkup.NotChecked:
		return errIncomplete
	default:
		return nil
	}
}

func labelOf(result checkup.Result) (style, string) {
	switch result {
	case checkup.Passed:
		return good, "ok"
	case checkup.Problem:
		return danger, "PROBLEM"
	case checkup.NotChecked:
		return caution, "NOT CHECKED"
	default:
		return caution, string(result)
	}
}

func (c *cli) printChecks(checks []*checkup.Check, worst checkup.Result) {
	found := map[checkup.Result]int{}
	for _, check := range checks {
		colour, label := labelOf(check.Result)
		c.out.line(colour, "%s", strings.TrimSuffix(fmt.Sprintf("[%s] %s: %s", label, check.Name, check.Subject), ": "))
		for _, finding := range check.Findings {
			found[finding.Result]++
			colour, label := labelOf(finding.Result)
			c.out.lines(colour, "    ", strings.ToLower(label)+": "+finding.Message)
			c.out.lines(plain, "        ", "cure: "+finding.Cure)
		}
	}
	colour, _ := labelOf(worst)
	c.out.line(plain, "")
	c.out.line(colour, "%s, %s, %d not checked.",
		count(found[checkup.Problem], "problem"), count(found[checkup.Warning], "warning"), found[checkup.NotChecked])
}
