package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The kubeconfigs that kubectl accepts.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/holdfast-lb/holdfast/e2e/internal/conformance"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

// loadCluster reads one file. Unlike kubectl, it never falls back on another, or on the pod that it runs in.
func loadCluster(kubeconfig, contextName string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, contextName, &clientcmd.ConfigOverrides{}, nil).
		ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kubeconfig, err)
	}
	return config, nil
}

func (f *flags) realTarget(ctx context.Context) (conformance.Target, error) {
	cluster, err := loadCluster(f.kubeconfig, f.context)
	if err != nil {
		return conformance.Target{}, err
	}
	// The cleanup needs tokens after Ctrl-C too.
	client, err := google.DefaultClient(context.WithoutCancel(ctx), compute.ComputeScope)
	if err != nil {
		return conformance.Target{}, fmt.Errorf("%w; run gcloud auth application-default login", err)
	}
	name := "a real project"
	if f.endpoint != googleEndpoint {
		name = "a project at another endpoint than Google's"
	}
	return conformance.Target{
		Name: name, Project: f.project, Region: f.region, Endpoint: f.endpoint, Transport: client.Transport,
		Cluster: cluster,
	}, nil
}

// fakeTarget starts the fake and an API server. Call stop when done, even after an error.
func fakeTarget(ctx context.Context) (target conformance.Target, stop func() error, err error) {
	cluster, err := gce.Start(ctx, gce.Options{
		Nodes: 3, DualStack: true, Cloud: fake.Options{OperationLatency: 20 * time.Millisecond},
	})
	if err != nil {
		return target, func() error { return nil }, err
	}
	cluster.Cloud.Listen()
	conformance.PrepareFake(cluster.Cloud.Cloud)
	// The API server waits for open watches when it stops.
	watching, stopWatching := context.WithCancel(ctx)
	go runPods(watching, cluster)
	stop = func() error {
		stopWatching()
		return cluster.Close()
	}
	config, err := loadCluster(cluster.Kubeconfig, "")
	return conformance.Target{
		Name: "the fake", Project: gce.Project, Region: gce.Region, Endpoint: "http://127.0.0.1/compute/v1/",
		Transport: cluster.Cloud.Client().Transport, Cluster: config,
	}, stop, err
}

// runPods gives each new Service a pod on every node, as the suite's DaemonSet does in a
// real cluster. It returns when ctx ends.
func runPods(ctx context.Context, cluster *gce.Cluster) {
	services := coreinformers.NewServiceInformer(cluster.Client, metav1.NamespaceAll, 0, nil)
	_, err := services.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) {
		if service, ok := object.(*v1.Service); ok && len(service.Spec.Selector) > 0 {
			if err := cluster.SetPods(ctx, service, gce.PodsOn(0, 1, 2)...); err != nil {
				log.Print(err)
			}
		}
	}})
	if err != nil {
		log.Printf("Watch the Services: %v", err)
		return
	}
	services.RunWithContext(ctx)
}
