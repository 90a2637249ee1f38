// Command cloud-controller-manager runs Holdfast's controllers for the
// provider that --cloud-provider names.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Client, workqueue and election metrics.
	_ "k8s.io/component-base/metrics/prometheus/version"  // The build's version as a metric.
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/provider/gce"
	"github.com/holdfast-lb/holdfast/provider/metal"
)

func main() {
	var loggingReady atomic.Bool
	exitOnSignal(&loggingReady)
	providers := map[string]provider{
		gce.Name:   gce.NewProvider(legacyregistry.MustRegister),
		metal.Name: metal.NewProvider(legacyregistry.MustRegister),
	}
	command, err := newCommand(context.Background(), providers, &loggingReady)
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
	os.Exit(cli.Run(command))
}

// exitOnSignal ends the process without winding anything down. A successor can
// start from whatever state is left, whereas the framework would report work
// that was cancelled half-way as a fatal error.
func exitOnSignal(loggingReady *atomic.Bool) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		received := <-signals
		// klog is not safe to use while it is being configured.
		if loggingReady.Load() {
			klog.InfoS("Exiting", "signal", received.String())
			klog.FlushAndExit(klog.ExitFlushTimeout, 0)
		}
		os.Exit(0)
	}()
}
