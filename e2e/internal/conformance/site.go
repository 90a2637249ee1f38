package conformance

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// A node is one that may get traffic.
type node struct {
	name, zone string
	// vm is the VM's path.
	vm string
}

// is reports whether an answer came from the node. A pod knows the Node's name, and the fake the VM's.
func (n node) is(answerer string) bool { return answerer == n.name || answerer == path.Base(n.vm) }

// A site is where the cluster is in GCE.
type site struct {
	project, region string
	zones           []string
	// network and subnetwork are the nodes', as URLs.
	network, subnetwork string
	nodes               []node
	// tags has one network tag of each node.
	tags []string
}

// networkProject holds the firewalls and routes.
func (s site) networkProject() string { return strings.Split(pathOf(s.network), "/")[1] }

func (s site) regional(collection string) string {
	return path.Join("projects", s.project, "regions", s.region, collection)
}

func (s site) zonal(zone, collection string) string {
	return path.Join("projects", s.project, "zones", zone, collection)
}

func (s site) global(collection string) string {
	return path.Join("projects", s.project, "global", collection)
}

func (s site) inNetwork(collection string) string {
	return path.Join("projects", s.networkProject(), "global", collection)
}

// locate checks that the cluster is in the named project and region. It only reads.
func locate(ctx context.Context, c cloud, client kubernetes.Interface, project, region string) (site, error) {
	s := site{project: project, region: region}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return s, fmt.Errorf("list the Nodes: %w", err)
	}
	for _, candidate := range slices.DeleteFunc(nodes.Items, getsNoTraffic) {
		zone, name, _ := strings.Cut(strings.TrimPrefix(candidate.Spec.ProviderID, "gce://"+project+"/"), "/")
		if !strings.HasPrefix(zone, region+"-") {
			return s, fmt.Errorf("the Node %s has the provider ID %q, which is not in project %s and region %s",
				candidate.Name, candidate.Spec.ProviderID, project, region)
		}
		n := node{name: candidate.Name, zone: zone, vm: s.zonal(zone, "instances/"+name)}
		if err := s.addNode(ctx, c, n); err != nil {
			return s, err
		}
	}
	if len(s.nodes) < 2 {
		return s, fmt.Errorf("the suite needs two ready nodes that may get traffic, and the cluster has %d",
			len(s.nodes))
	}
	found, err := get[compute.Region](ctx, c, s.regional(""))
	if err != nil {
		return s, fmt.Errorf("read the region: %w", err)
	}
	for _, zone := range found.Zones {
		s.zones = append(s.zones, path.Base(zone))
	}
	return s, nil
}

func getsNoTraffic(n v1.Node) bool {
	_, excluded := n.Labels[v1.LabelNodeExcludeBalancers]
	return excluded || !slices.ContainsFunc(n.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}

func (s *site) addNode(ctx context.Context, c cloud, n node) error {
	vm, err := get[compute.Instance](ctx, c, n.vm)
	if err != nil {
		return fmt.Errorf("read the VM of the Node %s: %w", n.name, err)
	}
	if vm.Tags == nil || len(vm.Tags.Items) == 0 || len(vm.NetworkInterfaces) == 0 {
		return fmt.Errorf("the VM of the Node %s has no network tag, which its firewalls need", n.name)
	}
	if len(s.nodes) == 0 {
		s.network, s.subnetwork = vm.NetworkInterfaces[0].Network, vm.NetworkInterfaces[0].Subnetwork
	}
	if !slices.ContainsFunc(vm.Tags.Items, func(tag string) bool { return slices.Contains(s.tags, tag) }) {
		s.tags = append(s.tags, vm.Tags.Items[0])
	}
	s.nodes = append(s.nodes, n)
	return nil
}

// checkNodesAreFree fails if a backend service has a node. A VM can be in only one load-balanced group.
func (s site) checkNodesAreFree(ctx context.Context, c cloud) error {
	backends, err := list[compute.BackendService](ctx, c, http.MethodGet, s.regional("backendServices"), "")
	if err != nil {
		return err
	}
	for _, backend := range backends {
		for _, attached := range backend.Backends {
			if !strings.Contains(attached.Group, "/zones/") || !strings.Contains(attached.Group, "/instanceGroups/") {
				continue
			}
			members, err := groupMembers(ctx, c, attached.Group)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(s.nodes, func(n node) bool { return slices.Contains(members, n.vm) }) {
				return fmt.Errorf("the backend service %s has the nodes, and a VM can be in only one load-balanced "+
					"group: use a cluster without internal load balancers, or leave out -internal", backend.Name)
			}
		}
	}
	return nil
}

// groupMembers returns the paths of a group's VMs.
func groupMembers(ctx context.Context, c cloud, group string) ([]string, error) {
	members, err := list[compute.InstanceWithNamedPorts](ctx, c, http.MethodPost, group+"/listInstances", "")
	paths := make([]string, len(members))
	for i, member := range members {
		paths[i] = pathOf(member.Instance)
	}
	return paths, err
}
