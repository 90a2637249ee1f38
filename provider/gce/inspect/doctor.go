package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	provider "github.com/holdfast-lb/holdfast/provider/gce"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/config"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/doctor"
	"github.com/holdfast-lb/holdfast/provider/gce/internal/services"
)

// Controller is what the user says about the present controller, where its pod does not.
type Controller = doctor.Wanted

// Doctor runs the checks of holdfast doctor on a cluster with these Services. An error means that none could run.
func Doctor(
	ctx context.Context, client kubernetes.Interface, all []*v1.Service, opts Options, wanted Controller,
) ([]*checkup.Check, error) {
	if _, err := os.Stat(opts.CloudConfig); opts.CloudConfig != "" && err != nil {
		return nil, err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	// Someone is waiting, so a call that keeps failing is reported rather than retried for a minute.
	ctx = apicall.WithRetryLimit(ctx, refresh.RetryLimit)

	controller, flags := doctor.FindController(ctx, client, wanted, provider.ReadCommandLine)
	e := examination{
		client: client, services: all, nodes: nodes.Items, opts: opts, controller: controller,
		configuration: checkup.New(doctor.CheckConfiguration),
	}
	file := e.readFile()
	checks := []*checkup.Check{flags, e.configuration, controller.CheckRoles(ctx, client, file, all)}
	checks = append(checks, e.checkCloud(ctx, file)...)
	for _, name := range append([]string{doctor.CheckPermissions}, doctor.ProjectChecks()...) {
		if !slices.ContainsFunc(checks, func(check *checkup.Check) bool { return check.Name == name }) {
			checks = append(checks, checkup.New(name).Add(checkup.NotChecked,
				"this needs the cluster's settings and its project", "see the check "+doctor.CheckConfiguration))
		}
	}
	return checks, nil
}

// An examination takes Open's steps, but records a failure under configuration and goes on where it can.
type examination struct {
	client     kubernetes.Interface
	services   []*v1.Service
	nodes      []v1.Node
	opts       Options
	controller doctor.Controller

	configuration *checkup.Check
}

// readFile returns nil if the controller's settings are not known.
func (e *examination) readFile() *config.File {
	if line := e.controller.Flags; line != nil {
		e.opts.DenyFirewalls = e.opts.DenyFirewalls || line.DenyFirewalls
		e.opts.RemoveDenyFirewalls = e.opts.RemoveDenyFirewalls || line.RemoveDenyFirewalls
		e.opts.HandOverExternal = e.opts.HandOverExternal || line.HandOverExternal
	}
	e.configuration.Subject = e.opts.CloudConfig
	if e.opts.CloudConfig == "" && e.controller.NeedsFile(e.configuration) {
		return nil
	}
	e.opts.OnWarning = func(warning string) {
		if e.opts.CloudConfig != "" {
			e.configuration.Add(checkup.Warning, warning, "correct or remove that line")
		}
	}
	file, err := settings(e.opts, e.nodes)
	if err != nil {
		e.fail(err)
		return nil
	}
	// A controller without a file keeps to its own zone.
	file.MultiZone = file.MultiZone && e.opts.CloudConfig != ""
	e.controller.CheckFile(e.configuration, file, e.nodes)
	return file
}

// fail records why the controller would not start, unless the cause may lie with this command alone.
func (e *examination) fail(err error) {
	errs := []error{err}
	if joined, isList := err.(interface{ Unwrap() []error }); isList && !errors.Is(err, errNoPlace) {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		switch class := cloudapi.ClassOf(err); {
		case errors.Is(err, errNoPlace):
			e.configuration.Add(checkup.NotChecked, err.Error(), "run doctor again with that")
		case class == cloudapi.Forbidden, class == cloudapi.Transient, class == cloudapi.Throttled:
			e.configuration.Unreadable(err)
		default:
			e.configuration.Add(checkup.Problem, "Holdfast would not start: "+err.Error(), "correct gce.conf")
		}
	}
}

// checkCloud returns those of the checks of IAM and the project that could be started.
func (e *examination) checkCloud(ctx context.Context, file *config.File) []*checkup.Check {
	if file == nil {
		return nil
	}
	api, err := dial(ctx, *file, e.opts)
	if err != nil {
		e.configuration.Unreadable(err)
		return nil
	}
	checks := []*checkup.Check{doctor.Access{
		Controller: e.controller, Nodes: e.nodes, Services: e.services, API: api, File: file,
		NetworkProject: cmp.Or(file.Network.Project, file.NetworkProject, file.Project),
	}.Check(ctx)}

	if err := completeNetwork(ctx, file, api, e.nodes); err != nil {
		e.fail(err)
		return checks
	}
	cfg, err := locate(ctx, file, api, e.opts)
	if err != nil {
		e.fail(err)
		return checks
	}
	cfg.ClusterID, err = clusterID(ctx, e.client, cfg, api, e.services)
	cluster, snapshotErr := services.Snapshot(e.client, e.services, e.nodes)
	if err := errors.Join(err, snapshotErr); err != nil {
		e.configuration.Unreadable(err)
		return checks
	}
	ours := slices.DeleteFunc(slices.Clone(e.services), func(s *v1.Service) bool { return !cfg.Services.Concerns(s) })
	project := doctor.Project{Config: model.Config(cfg), API: api, Cluster: cluster, Services: ours}
	return append(checks, project.Check(ctx)...)
}
