package metallb

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-lb/holdfast/internal/checkup"
)

// Installation is a cluster's MetalLB, as it was when it was read.
type Installation struct {
	Objects []Object
	// Controllers are the Deployments that run its controller.
	Controllers []appsv1.Deployment

	kube    kubernetes.Interface
	dynamic dynamic.Interface
}

// Find reads the cluster's MetalLB. It refuses a cluster that has pools in several namespaces.
func Find(ctx context.Context, kube kubernetes.Interface, client dynamic.Interface) (*Installation, error) {
	objects, err := List(ctx, client)
	if err != nil {
		return nil, err
	}
	pools := ofKind(objects, kindPool)
	namespace := pools[0].Namespace
	if at := slices.IndexFunc(pools, func(o Object) bool { return o.Namespace != namespace }); at >= 0 {
		return nil, fmt.Errorf("MetalLB has pools in the namespaces %s and %s, and only one "+
			"installation is supported: import each from its manifests", namespace, pools[at].Namespace)
	}
	deployments, err := kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("look for MetalLB's controller: %w", err)
	}
	controllers := slices.DeleteFunc(deployments.Items, func(d appsv1.Deployment) bool {
		return controllerIn(d) == nil
	})
	return &Installation{Objects: objects, Controllers: controllers, kube: kube, dynamic: client}, nil
}

// controllerIn recognises the controller by its image, whichever registry that is from.
func controllerIn(deployment appsv1.Deployment) *v1.Container {
	for _, container := range deployment.Spec.Template.Spec.Containers {
		if strings.Contains(container.Image, "metallb") && strings.Contains(container.Image, "controller") {
			return &container
		}
	}
	return nil
}

// Class returns the loadBalancerClass that MetalLB serves, or "" if it serves the Services without one.
func (in *Installation) Class() string {
	if len(in.Controllers) == 0 {
		return ""
	}
	container := controllerIn(in.Controllers[0])
	return checkup.Program{Words: slices.Concat(container.Command, container.Args)}.Flag("lb-class")
}

// UsesBGP reports whether MetalLB announces anything by BGP.
func (in *Installation) UsesBGP() bool { return len(ofKind(in.Objects, kindBGP)) > 0 }

// Addresses returns those of all pools.
func (in *Installation) Addresses() (*netipx.IPSet, error) {
	c := &converter{}
	var all netipx.IPSetBuilder
	for i, o := range ofKind(in.Objects, kindPool) {
		c.addPool(o)
		for _, addresses := range c.file.Pools[i].ranges {
			all.AddRange(addresses)
		}
	}
	set, err := all.IPSet()
	return set, cmp.Or(errors.Join(c.errs...), err)
}

// Announcers returns the node that answers ARP for each Service, by "namespace/name". Older releases do not say.
func (in *Installation) Announcers(ctx context.Context) (map[string]string, error) {
	objects, err := list(ctx, in.dynamic, kindServiceStatus)
	nodes := map[string]string{}
	for _, o := range objects {
		var status struct{ Node, ServiceName, ServiceNamespace string }
		// A speaker creates the object before it writes the status.
		if json.Unmarshal(o.Status, &status) == nil && status.Node != "" {
			nodes[status.ServiceNamespace+"/"+status.ServiceName] = status.Node
		}
	}
	return nodes, err
}
