package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/sandbox"
)

// holdfastOnTheFake wraps the command, which would ask Google if the reader left out --cloud-config.
const holdfastOnTheFake = `#!/bin/sh
exec "$TUTORIAL_PROGRAMS/holdfast" --cloud-config "$TUTORIAL_CONFIG" "$@"
`

// tutorial starts the controller, and leaves the rest to the reader. The holdfast command lies beside the controller.
func (d *demo) tutorial(ctx context.Context, controller string) error {
	assets, err := controlplane.Assets()
	if err != nil {
		return err
	}
	programs, err := filepath.Abs(filepath.Dir(controller))
	if err != nil {
		return fmt.Errorf("find the holdfast command: %w", err)
	}
	config, err := os.ReadFile(d.cluster.ConfigFile)
	if err != nil {
		return fmt.Errorf("read gce.conf: %w", err)
	}
	d.out.Print("Starting the controller")
	if err := d.startController(ctx); err != nil {
		return err
	}
	// The fake would move a port below 1024, which the tutorial need not explain.
	service := strings.Replace(ownManifest, "port: 80", "port: 8080", 1)
	return sandbox.Shell{
		Files:   map[string]string{"gce.conf": string(config), "service.yaml": service},
		Scripts: map[string]string{"holdfast": holdfastOnTheFake},
		Path:    []string{assets},
		Env: []string{
			"KUBECONFIG=" + d.cluster.Kubeconfig, d.cluster.MetadataVariable(),
			"TUTORIAL_PROGRAMS=" + programs, "TUTORIAL_CONFIG=" + d.cluster.ConfigFile,
		},
	}.Run(ctx)
}
