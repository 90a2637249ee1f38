// Command fake-compute serves a fake Compute Engine API on a loopback address,
// with a metadata server and load balancers that carry real traffic.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast-lb/holdfast/fake"
)

const readHeaderTimeout = 10 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "fake-compute:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, args []string, out io.Writer) error {
	cfg, err := parseFlags(args, out)
	if err != nil {
		return err
	}
	cloud := fake.New(cfg.options)
	defer cloud.Close()
	if err := populate(cloud, cfg); err != nil {
		return err
	}
	if cfg.stateFile != "" {
		if err := loadState(cloud, cfg.stateFile); err != nil {
			return fmt.Errorf("--state %s: %w", cfg.stateFile, err)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.listen.String())
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if cfg.dataPlane {
		cloud.Listen()
	}

	server := &http.Server{Handler: cloud, ReadHeaderTimeout: readHeaderTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	_, _ = fmt.Fprintf(out, "Serving project %s at http://%s/compute/v1/\n", cfg.options.Project, listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving: %w", err)
	}
	return nil
}

// populate gives the subnetworks their IPv6 ranges, and adds the nodes' VMs.
func populate(cloud *fake.Cloud, cfg config) error {
	for _, name := range slices.Sorted(maps.Keys(cfg.ipv6)) {
		if err := cloud.EnableSubnetworkIPv6(name, cfg.ipv6[name]); err != nil {
			return fmt.Errorf("--ipv6 %s=%s: %w", name, cfg.ipv6[name], err)
		}
	}
	for i := range cfg.nodes {
		vm := fake.VM{
			Zone: cfg.options.Zones[i%len(cfg.options.Zones)], Name: fmt.Sprintf("node-%d", i),
			Tags: cfg.nodeTags, DualStack: cfg.ipv6["default"] != "",
		}
		if err := cloud.AddVM(vm); err != nil {
			return fmt.Errorf("adding %s: %w", vm.Name, err)
		}
	}
	return nil
}

func loadState(cloud *fake.Cloud, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("opening: %w", err)
	}
	defer func() { _ = file.Close() }()
	state, err := fake.ReadState(file)
	if err != nil {
		return fmt.Errorf("parsing: %w", err)
	}
	if err := cloud.Load(state); err != nil {
		return fmt.Errorf("loading: %w", err)
	}
	return nil
}
