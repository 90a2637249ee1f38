//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/drill"
	"github.com/holdfast-lb/holdfast/e2e/internal/metal"
	"github.com/holdfast-lb/holdfast/e2e/internal/sandbox"
)

const (
	// powerPort is where the script unplug reaches this program, on the client's loopback.
	powerPort = 9000

	unplug = `#!/bin/sh
exec curl -s --fail-with-body --data-urlencode "vip=$1" http://127.0.0.1:%d/
`
	service = `apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  ports:
    - port: 80
`
	slice = `apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports: [{name: "", port: %d}]
endpoints:
`
)

// tutorial opens a shell on the client's machine.
func tutorial(ctx context.Context, env metal.Environment, site *drill.Site) error {
	kubeconfig := site.Path("admin.conf")
	config, err := os.ReadFile(site.ConfigFile())
	if err := errors.Join(err, site.WriteAdminKubeconfig(kubeconfig)); err != nil {
		return err
	}
	if err := drill.Await(ctx, func() error {
		return site.OnEach(func(d *metal.Director) error { return d.Ready(ctx) })
	}); err != nil {
		return err
	}
	listener, err := site.Client.Listen(ctx, powerPort)
	if err != nil {
		return err
	}
	power := &http.Server{Handler: powerSwitch(ctx, site), ReadHeaderTimeout: time.Minute}
	go func() { _ = power.Serve(listener) }() // It ends with Close.
	defer power.Close()

	return sandbox.Shell{
		Files: map[string]string{
			"holdfast.yaml": string(config), "service.yaml": service, "pods.yaml": sliceOf(site),
		},
		Scripts: map[string]string{"unplug": fmt.Sprintf(unplug, powerPort)},
		Path:    []string{env.Programs, env.Assets},
		Env:     []string{"KUBECONFIG=" + kubeconfig},
		Start:   func(shell *exec.Cmd) error { return site.Client.Do(shell.Start) },
	}.Run(ctx)
}

func sliceOf(site *drill.Site) string {
	text := fmt.Appendf(nil, slice, metal.PodPort)
	for _, pod := range site.Pods {
		text = fmt.Appendf(text, "  - {addresses: [%s], nodeName: %s}\n", pod.IPv4, pod.Node.Name)
	}
	return string(text)
}

// powerSwitch cuts the power of the director that holds a VIP.
func powerSwitch(ctx context.Context, site *drill.Site) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		vip, err := netip.ParseAddr(r.PostFormValue("vip"))
		if err != nil {
			http.Error(w, "usage: unplug VIP", http.StatusBadRequest)
			return
		}
		holder, err := site.Holder(vip)
		if err == nil {
			err = holder.PowerOff(ctx)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		fmt.Fprintf(w, "%s has lost power.\n", holder)
	}
}
