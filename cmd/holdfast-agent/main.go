// Command holdfast-agent serves VIPs on a bare-metal node, with keepalived and nftables or IPVS.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/buildinfo"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	"github.com/holdfast-lb/holdfast/provider/metal/agent"
)

func main() {
	// Ignore SIGHUP. The file is polled, and an operator who sends one to reload must not kill the agent.
	signal.Ignore(syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var opts agent.Options
	root := &cobra.Command{
		Use:   "holdfast-agent",
		Short: "Serve the VIPs of Services and of the control plane on this node",
		Long: "holdfast-agent steers a keepalived that runs on its own, and the kernel's nftables or IPVS.\n" +
			"Both go on serving when the agent stops. It reads its file again when that changes.",
		Args: cobra.NoArgs, Version: buildinfo.Version(), SilenceUsage: true, SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.NodeName == "" {
				host, err := os.Hostname()
				if err != nil {
					return fmt.Errorf("set --node-name: %w", err)
				}
				opts.NodeName = strings.ToLower(host)
			}
			return agent.Run(cmd.Context(), opts)
		},
	}
	shared, flags := root.PersistentFlags(), root.Flags()
	shared.StringVar(&opts.Config, "config", "/etc/holdfast/holdfast.yaml", "The configuration file.")
	shared.StringVar(&opts.RunDir, "run-dir", "/run/holdfast",
		"The folder shared with keepalived. It should not outlive a reboot.")
	flags.StringVar(&opts.Kubeconfig, "kubeconfig", "",
		"Credentials for watching Services. The default is the pod's service account.")
	flags.StringVar(&opts.NodeName, "node-name", "", "This node's name in the cluster. The default is the host name.")
	shared.StringVar(&opts.StateDir, "state-dir", "/var/lib/holdfast",
		"The folder that keeps the API servers' addresses and the last good configuration across reboots.")
	shared.StringVar(&opts.SysctlDir, "sysctl-dir", "/proc/sys/net",
		"Where network settings are written. In a container, a writable mount of the host's /proc/sys/net.")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:10270",
		"The address of /healthz, /readyz, /metrics and /status.")
	flags.StringVar(&opts.LeaseNamespace, "lease-namespace", "holdfast-system",
		"Where the node's status is published, for the controller, the other directors and the holdfast command. "+
			"Empty turns that off.")
	flags.StringVar(&opts.DaemonSet, "daemon-set", "", "The NAMESPACE/NAME of the agent's DaemonSet. "+
		"When that is deleted, or leaves this node, the agent runs cleanup as it stops.")
	flags.StringVar(&opts.ReplicationDir, "replication-credentials", "/etc/holdfast-replication",
		"The folder with tls.crt, tls.key and optionally ca.crt, by which directors on the data plane nftables "+
			"know each other.")
	flags.Uint16Var(&opts.ReplicationPort, "replication-port", 10272,
		"The TCP port on which other directors copy this one's connections, with the data plane nftables.")
	flags.StringVar(&opts.BGPPasswordsDir, "bgp-passwords", "/etc/holdfast-bgp",
		"The folder with a file for each passwordKey of bgp.peers.")
	logFlags := flag.NewFlagSet("log", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	flags.AddGoFlag(logFlags.Lookup("v"))

	add := func(name, short string, run func(context.Context) (outcome string, err error)) *cobra.Command {
		command := &cobra.Command{
			Use:   name,
			Short: short,
			Args:  cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				outcome, err := run(cmd.Context())
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), outcome)
				}
				return err
			},
		}
		root.AddCommand(command)
		return command
	}
	add("check", "Validate the configuration file, and do nothing else", func(context.Context) (string, error) {
		return "The file is valid.", agent.Check(opts.Config)
	})
	// A node can have two run folders, so these commands print which one they acted on.
	var force bool
	handover := add("handover", "Give this node's VIPs to other directors, until resume",
		func(ctx context.Context) (string, error) {
			giveUp := agent.Handover
			if force {
				giveUp = vrrp.Handover
			}
			vips, err := giveUp(ctx, opts.RunDir)
			outcome := "held no VIP"
			if len(vips) > 0 {
				outcome = "has given up " + strings.Trim(fmt.Sprint(vips), "[]")
			}
			return fmt.Sprintf("The keepalived of %s %s, and takes none until resume.", opts.RunDir, outcome), err
		})
	handover.Flags().BoolVar(&force, "force", false,
		"For handover: give the VIPs up even if no other director takes them.")
	add("resume", "Let this node hold VIPs again", func(context.Context) (string, error) {
		return fmt.Sprintf("The keepalived of %s can hold VIPs again.", opts.RunDir), vrrp.Resume(opts.RunDir)
	})
	add("cleanup", "Remove all that the agent has made on this node, once it and keepalived have stopped",
		func(ctx context.Context) (string, error) {
			return fmt.Sprintf("Nothing is left of the agent of %s.", opts.RunDir), agent.Cleanup(ctx, opts)
		})
	return root
}
