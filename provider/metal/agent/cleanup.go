package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
	"github.com/holdfast-lb/holdfast/internal/metal/routing"
	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// The sum of these timeouts must stay within a pod's default grace period of 30 s.
const (
	apiTimeout        = 3 * time.Second
	keepalivedTimeout = 20 * time.Second
)

// Cleanup removes all that an agent with these folders has made on the node.
// It fails, and changes nothing, while that agent or its keepalived runs.
func Cleanup(ctx context.Context, opts Options) error {
	unlock, err := lockDir(ctx, opts.RunDir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := vrrp.Cleanup(opts.RunDir); err != nil {
		return err
	}
	return cleanupAfterVRRP(ctx, opts)
}

// cleanupAfterVRRP must run after vrrp.Cleanup, because the packet
// filter has to guard the VIPs until they are gone.
func cleanupAfterVRRP(ctx context.Context, opts Options) error {
	logger := klog.FromContext(ctx)
	applied := func(step stepSummary) { logger.Info("Applied a step", "step", step.text) }
	err := newPlanes(opts, applied).Cleanup(ctx)
	if err != nil {
		return err
	}
	lastGood, services := lastGoodFile(opts), newServiceStore(opts.RunDir)
	paths := []string{
		services.file.path, services.logPath, strandedFile(opts.RunDir).path, neighboursFile(opts.RunDir).path,
		flushSocket(opts.RunDir), lastGood.path,
	}
	paths = append(paths, bird.Files(opts.RunDir)...)
	cfg, _ := loadConfig(&lastGood)
	// Two agents can share the state folder. Only the one that serves the control plane owns this file.
	if cfg != nil && len(cfg.ControlPlane.VirtualServers) > 0 {
		paths = append(paths, apiServersFile(opts.StateDir).path)
	}
	// Likewise, only the one that serves Services owns the routing tables.
	if cfg != nil && len(cfg.Segments()) > 0 {
		tables := routing.Tables{OnStep: func(step routing.Step) { applied(summarise(step)) }}
		if _, err := tables.Sync(nil); err != nil {
			return err
		}
	}
	for _, path := range paths {
		if removeErr := os.Remove(path); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	// This fails for a mount point, or if someone else has put files there.
	_ = os.Remove(opts.RunDir)
	return err
}

// leave cleans up as soon as keepalived has stopped too. If that does not
// happen, the node still serves, and only the agent was taken away.
func (a *agent) leave(ctx context.Context, why string) error {
	logger := klog.FromContext(ctx)
	logger.Info("Cleaning up once keepalived has stopped", "cause", why)
	deadline := time.Now().Add(keepalivedTimeout)
	for err := vrrp.Cleanup(a.opts.RunDir); err != nil; err = vrrp.Cleanup(a.opts.RunDir) {
		if time.Now().After(deadline) {
			logger.Error(err, "Left the node as it is. If it is no longer a director, run holdfast-agent cleanup on it")
			return nil
		}
		sleep.For(ctx, vrrpPoll)
	}
	if err := cleanupAfterVRRP(ctx, a.opts); err != nil {
		return fmt.Errorf("clean up: %w", err)
	}
	logger.Info("Cleaned up")

	if client := a.cluster.latestClient(); client != nil && a.opts.LeaseNamespace != "" {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		err := client.CoordinationV1().Leases(a.opts.LeaseNamespace).
			Delete(ctx, leaseName(a.opts.NodeName), metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			logger.Info("Left the Lease to the garbage collector", "cause", err)
		}
	}
	return nil
}

// leaveReason says why the DaemonSet will start no new agent on this node, or is empty if it will. It asks the
// API server, and falls back on the watches' last state, because an uninstall revokes the agent's permissions.
func (w *clusterWatch) leaveReason(ctx context.Context) string {
	client := w.latestClient()
	if client == nil || w.opts.DaemonSet == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	namespace, name, _ := cache.SplitMetaNamespaceKey(w.opts.DaemonSet) // Run has checked it.
	daemonSets, daemonSetErr := client.AppsV1().DaemonSets(namespace).List(ctx, named(name))
	nodes, nodeErr := client.CoreV1().Nodes().List(ctx, named(w.opts.NodeName))
	view := w.current()
	if daemonSetErr == nil {
		view.setDaemonSet(firstOf(daemonSets.Items))
	}
	if nodeErr == nil {
		view.setNode(firstOf(nodes.Items))
	}
	return view.leaveReason(klog.FromContext(ctx))
}

func firstOf[T any](items []T) *T {
	if len(items) == 0 {
		return nil
	}
	return &items[0]
}

func (v clusterView) leaveReason(logger klog.Logger) string {
	switch {
	case v.daemonSetDeleted:
		return "the DaemonSet is deleted"
	case v.nodeDeleted:
		return "the Node is deleted"
	case v.daemonSet == nil || v.node == nil:
		return ""
	}
	pod := v.daemonSet.Spec.Template.Spec
	if matches, err := nodeaffinity.GetRequiredNodeAffinity(&v1.Pod{Spec: pod}).Match(v.node); err == nil && !matches {
		return "the DaemonSet no longer selects the Node"
	}
	evicted := slices.ContainsFunc(v.node.Spec.Taints, func(taint v1.Taint) bool {
		// Kubernetes lets the pods of every DaemonSet tolerate its own taints.
		return taint.Effect == v1.TaintEffectNoExecute && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") &&
			!corev1helpers.TolerationsTolerateTaint(logger, pod.Tolerations, &taint, true)
	})
	if evicted {
		return "the DaemonSet does not tolerate a taint of the Node"
	}
	return ""
}
