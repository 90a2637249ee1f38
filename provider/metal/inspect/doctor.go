package inspect

import (
	"context"
	"errors"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/doctor"
)

// Doctor runs the checks of holdfast doctor on a cluster with these Services. The label selector
// chooses the nodes that are to be directors. An error means that no check could run.
func Doctor(
	ctx context.Context, client kubernetes.Interface, services []*v1.Service, configFile, directors string,
) ([]*checkup.Check, error) {
	selector, err := labels.Parse(directors)
	if err != nil {
		return nil, fmt.Errorf("--directors is %q: %w", directors, err)
	}
	if _, err := os.Stat(configFile); configFile != "" && errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	cluster := doctor.Cluster{Client: client, Services: services, Selector: selector}
	for i := range nodes.Items {
		cluster.Nodes = append(cluster.Nodes, &nodes.Items[i])
	}
	cluster.Reports, cluster.ReportsErr = reports(ctx, client)
	return cluster.Check(ctx, configFile), nil
}
