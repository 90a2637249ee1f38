// Command demo shows that a restart changes nothing. It gives Services their
// load balancers on a fake cloud. Under traffic, it kills the controller, and
// then moves the Services to endpoint groups.
package main

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/e2e/internal/process"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	nodes            = 3
	operationLatency = 500 * time.Millisecond
	exitInterrupted  = 130
)

//go:embed service.yaml
var ownManifest string

type options struct {
	controller, service string
	keep, tutorial      bool
}

func main() {
	var opts options
	flag.StringVar(&opts.controller, "controller", "bin/cloud-controller-manager", "the controller's `program`")
	flag.StringVar(&opts.service, "service", "", "a manifest `file` whose LoadBalancer Services replace the demo's own")
	flag.BoolVar(&opts.keep, "keep", false, "stay up until Ctrl-C, and print a kubeconfig")
	flag.BoolVar(&opts.tutorial, "tutorial", false, "create no Service, and open a shell")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "Error: unexpected argument %q; name a manifest with -service\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGPIPE)
	err := run(ctx, opts, log.New(os.Stdout, "", 0))
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err == nil:
	case interrupted:
		fmt.Fprintln(os.Stderr, "Interrupted.")
		os.Exit(exitInterrupted)
	default:
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options, out *log.Logger) (err error) {
	wanted, err := loadManifest(opts.service)
	if err != nil {
		return err
	}
	if _, err := exec.LookPath(opts.controller); err != nil {
		return fmt.Errorf("find the controller, which make build builds: %w", err)
	}

	out.Printf("Starting etcd, kube-apiserver and a fake Compute API with %d nodes", nodes)
	cluster, err := gce.Start(ctx, gce.Options{
		Controller: opts.controller, Nodes: nodes, DualStack: true,
		Cloud: fake.Options{OperationLatency: operationLatency, OmitDefaultAffinity: true, ProbeIdlePools: true},
	})
	if err != nil {
		return err
	}
	defer func() {
		out.Print("Cleaning up")
		err = errors.Join(err, cluster.Close())
	}()
	cluster.Cloud.Listen()

	d := &demo{cluster: cluster, out: out}
	if opts.tutorial {
		return d.tutorial(ctx, opts.controller)
	}
	if err := d.perform(ctx, wanted); errors.Is(err, manager.ErrEnded) {
		return fmt.Errorf("%w\n%s", err, process.Tail(d.controller.Output(), 10))
	} else if err != nil || !opts.keep {
		return err
	}
	return d.stayUp(ctx)
}

func loadManifest(path string) (manifest, error) {
	if path == "" {
		return readManifest(strings.NewReader(ownManifest))
	}
	file, err := os.Open(path)
	if err != nil {
		return manifest{}, fmt.Errorf("read the manifest: %w", err)
	}
	defer file.Close()
	loaded, err := readManifest(file)
	if err != nil {
		return manifest{}, fmt.Errorf("%s: %w", path, err)
	}
	return loaded, nil
}
