// Package gce puts together a cluster on the fake Compute API: a control plane,
// nodes with their VMs, and the controller with its configuration and roles.
package gce

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

const configFormat = `[global]
project-id = %[1]s
local-zone = %[2]s-a
network-name = default
subnetwork-name = default
multizone = true
node-tags = %[3]s
`

// Options configures a Cluster.
type Options struct {
	// Controller is the path of the cloud-controller-manager program.
	Controller string
	// Cloud configures the fake, but for its IP ranges.
	Cloud fake.Options
	// Nodes is how many nodes to start with.
	Nodes int
	// DualStack gives the VMs and their subnetwork external IPv6, and InternalIPv6Subnetwork internal IPv6.
	DualStack bool
	// Settings are further lines of gce.conf.
	Settings []string
	// ServiceAccounts runs each controller under an account of its own, with
	// upstream's RBAC instead of the chart's.
	ServiceAccounts bool
	// Installation, if set, is how the controller is installed instead.
	Installation *Installation
}

// Cluster is a control plane and a cloud. It starts without a controller, and
// its balancers carry traffic only after Cloud.Listen.
type Cluster struct {
	*controlplane.ControlPlane

	Cloud       *Cloud
	Controllers *manager.Deployment
	// ConfigFile is the path of gce.conf.
	ConfigFile string

	dir       string
	dualStack bool
}

// Start starts a cluster. Close it when done.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "holdfast-")
	if err != nil {
		return nil, fmt.Errorf("create the cluster's folder: %w", err)
	}
	c := &Cluster{dir: dir, ConfigFile: filepath.Join(dir, "gce.conf"), dualStack: opts.DualStack}
	if err := c.start(ctx, opts); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) (err error) {
	c.Cloud, err = startCloud(ctx, opts.Cloud)
	if err != nil {
		return err
	}
	if opts.DualStack {
		if err := c.Cloud.enableIPv6(); err != nil {
			return err
		}
	}
	installed, err := opts.installation()
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, "%sapi-endpoint = %s/compute/v1/\n", installed.Config, c.Cloud.server.URL)
	for _, line := range opts.Settings {
		config = fmt.Appendln(config, line)
	}
	if err := os.WriteFile(c.ConfigFile, config, 0o600); err != nil {
		return fmt.Errorf("write gce.conf: %w", err)
	}
	c.ControlPlane, err = controlplane.Start(ctx, c.dir)
	if err != nil {
		return err
	}
	kubeconfig, err := c.Grant(ctx, installed.Access)
	if err != nil {
		return err
	}
	flags := slices.Clone(installed.Flags)
	if !opts.ServiceAccounts && opts.Installation == nil {
		// In a pod it would find these by itself, and use the chart's roles to check its callers.
		flags = append(flags, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)
	}
	for i := range opts.Nodes {
		if err := c.AddNode(ctx, i); err != nil {
			return err
		}
	}
	c.Controllers, err = manager.NewDeployment(manager.Options{
		Program: opts.Controller,
		Dir:     c.dir,
		Flags:   append(flags, "--cloud-config="+c.ConfigFile, "--kubeconfig="+kubeconfig),
		Env:     append([]string{c.MetadataVariable()}, installed.Env...),
	})
	return err
}

// Close ends every process and removes the cluster's files.
func (c *Cluster) Close() error {
	if c.Controllers != nil {
		c.Controllers.Close()
	}
	if c.Cloud != nil {
		c.Cloud.close()
	}
	var err error
	if c.ControlPlane != nil {
		err = c.Stop()
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}

// NodeName names the i-th node and its VM.
func NodeName(i int) string { return fmt.Sprintf("node-%d", i) }

// NodeZone returns the zone of the i-th node. Nodes take the region's three zones in turn.
func NodeZone(i int) string { return fmt.Sprintf("%s-%c", Region, 'a'+i%3) }

// AddNode adds the i-th VM, and its Node, ready and initialised.
func (c *Cluster) AddNode(ctx context.Context, i int) error {
	name, zone := NodeName(i), NodeZone(i)
	vm := fake.VM{Zone: zone, Name: name, Tags: []string{NodeTag}, DualStack: c.dualStack}
	if err := c.Cloud.AddVM(vm); err != nil {
		return fmt.Errorf("create the VM %s: %w", name, err)
	}
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{v1.LabelTopologyRegion: Region, v1.LabelTopologyZone: zone},
		},
		Spec:   v1.NodeSpec{ProviderID: fmt.Sprintf("gce://%s/%s/%s", Project, zone, name)},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	if _, err := c.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create the Node %s: %w", name, err)
	}
	return nil
}

// MetadataVariable is the entry of the environment that points Google's clients at the fake.
func (c *Cluster) MetadataVariable() string {
	return "GCE_METADATA_HOST=" + strings.TrimPrefix(c.Cloud.server.URL, "http://")
}

// PodsOn returns a ready pod on each of the nodes with these numbers.
func PodsOn(nodes ...int) []controlplane.Pod {
	pods := make([]controlplane.Pod, len(nodes))
	for i, node := range nodes {
		pods[i].Node = NodeName(node)
	}
	return pods
}
