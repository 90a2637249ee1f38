// Command holdfast shows what Holdfast's controller does and would do.
// Installed as kubectl-holdfast, it is a kubectl plugin.
package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/buildinfo"
)

const (
	exitError = 1
	// exitFindings is for the changes of plan --detailed-exitcode, and the problems of doctor.
	exitFindings = 2
	// exitIncomplete is for a doctor that found no problem, but could not run every check.
	exitIncomplete = 3

	// signalGrace is how long a command has after a signal to say what it left undone.
	signalGrace = 200 * time.Millisecond
)

// These errors ask for an exit code, and are not printed.
var (
	errFindings   = errors.New("there are findings")
	errIncomplete = errors.New("some checks could not run")
)

func main() {
	// Libraries would log the cluster's text to the terminal as it is.
	klog.SetLogger(logr.Discard())
	os.Exit(run(exitOnSignal(), os.Args, os.Stdin, os.Stdout, os.Stderr))
}

// exitOnSignal returns a context that Ctrl-C and SIGTERM cancel. The process then ends
// regardless, because reading a pipe, writing to a full one and parsing cannot be cancelled.
func exitOnSignal() context.Context {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM) // It lasts until the exit.
	context.AfterFunc(ctx, func() {
		time.Sleep(signalGrace)
		os.Exit(exitError)
	})
	return ctx
}

func run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	c := &cli{kube: genericclioptions.NewConfigFlags(true), in: in, out: newPrinter(out), errOut: newPrinter(errOut)}
	c.progress = newProgress(c.errOut)
	name := "holdfast"
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl-") {
		name = "kubectl holdfast"
	}
	root := c.command(name)
	root.SetArgs(args[1:])
	root.SetOut(out)
	root.SetErr(errOut)

	err := root.ExecuteContext(ctx)
	c.progress.stop()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errFindings):
		return exitFindings
	case errors.Is(err, errIncomplete):
		return exitIncomplete
	default:
		c.errOut.lines(plain, "", "error: "+err.Error())
		return exitError
	}
}

func (c *cli) command(name string) *cobra.Command {
	root := &cobra.Command{
		Use:         "holdfast",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: name},
		Short:       "See what Holdfast does with your load balancers, before it happens",
		Example: examples(name,
			"Is the cluster ready for a switch to Holdfast?", "doctor --cloud-config gce.conf",
			"What would the controller change now?", "plan --cloud-config gce.conf",
			"Which Services are served, and how well?", "status --cloud-config gce.conf"),
		Version: buildinfo.Version(), SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return c.checkFlags() },
	}
	// The controller's framework, which doctor needs, puts a --version among the process's flags. cobra would adopt it.
	_ = pflag.CommandLine.MarkHidden("version") // It fails only if there is nothing to hide.
	root.Flags().BoolP("version", "v", false, "Print the version.")
	flags := root.PersistentFlags()
	c.kube.AddFlags(flags)
	flags.BoolVarP(&c.allNamespaces, "all-namespaces", "A", false,
		"Cover every namespace, which is the default without --namespace.")
	flags.StringVarP(&c.output, "output", "o", outputText, "The format: text or json.")
	flags.StringVar(&c.provider, "cloud-provider", "",
		"gce or metal. The default follows from the other flags, or from whether the cluster has directors.")
	flags.StringVar(&c.gce.CloudConfig, "cloud-config", "",
		"The controller's file: gce.conf, or the YAML file for bare metal.")
	flags.StringVar(&c.gce.Project, "project", "", "The GCE project. The default is the file's, else a Node's.")
	flags.StringVar(&c.gce.Zone, "zone", "", "The cluster's zone. The default is the file's, else a Node's.")
	flags.StringVar(&c.gce.Network, "network", "",
		"The cluster's network, by name or URL. The default is the file's, else that of a Node's VM.")
	flags.BoolVar(&c.gce.DenyFirewalls, "enable-l4-deny-firewall", false, "Plan as a controller with this flag.")
	flags.BoolVar(&c.gce.RemoveDenyFirewalls, "enable-l4-deny-firewall-rollback-cleanup", false,
		"Plan as a controller with this flag.")
	flags.BoolVar(&c.gce.HandOverExternal, "enable-rbs-default-l4-netlb", false, "Plan as a controller with this flag.")
	for flag, values := range map[string][]string{
		"output": {outputText, outputJSON}, "cloud-provider": {providerGCE, providerMetal},
	} {
		complete := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
		_ = root.RegisterFlagCompletionFunc(flag, complete) // The flags exist.
	}
	root.AddCommand(c.doctorCommand(name), c.planCommand(name), c.statusCommand(name), c.orphansCommand(name),
		c.releaseCommand(name), c.importCommand(name), c.takeoverCommand(name), c.rebalanceCommand(name))
	return root
}

// examples takes pairs of a comment and the arguments that follow the program's name.
func examples(name string, pairs ...string) string {
	var blocks []string
	for pair := range slices.Chunk(pairs, 2) {
		blocks = append(blocks, "  # "+strings.Join(pair, "\n  "+name+" "))
	}
	return strings.Join(blocks, "\n\n")
}
