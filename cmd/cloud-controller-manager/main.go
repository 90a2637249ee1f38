// Command cloud-controller-manager runs Holdfast's controllers for the
// provider that --cloud-provider names.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Client, workqueue and election metrics.
	_ "k8s.io/component-base/metrics/prometheus/version"  // The build's version as a metric.

	"github.com/holdfast-lb/holdfast/provider/gce"
	"github.com/holdfast-lb/holdfast/provider/metal"
)

// gcPercent trades processor time for memory. The peak comes at a start, when all Services are planned at once.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	var stop shutdown
	stop.onSignal()
	providers := map[string]provider{
		gce.Name:   gce.NewProvider(legacyregistry.MustRegister),
		metal.Name: metal.NewProvider(legacyregistry.MustRegister),
	}
	command, err := newCommand(context.Background(), providers, &stop)
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		stop.exit(1)
	}
	stop.exit(cli.Run(command))
}
