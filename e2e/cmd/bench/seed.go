package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

const (
	seedWorkers   = 8
	servicePrefix = "service-"
)

// Clones and foreign resources have IPs in 198.18.0.0/15, the range for benchmarks. Nothing is sent there.
func cloneIP(i int) netip.Addr   { return netip.AddrFrom4([4]byte{198, 18, byte(i >> 8), byte(i)}) }
func foreignIP(i int) netip.Addr { return netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}) }

func serviceName(i int) string { return fmt.Sprintf("%s%04d", servicePrefix, i) }

func (b *bench) createService(ctx context.Context, name string, finalizers ...string) (*v1.Service, error) {
	service := controlplane.NewService(name)
	service.Finalizers, service.Spec.AllocateLoadBalancerNodePorts = finalizers, new(false)
	if b.onGroups {
		service.Annotations = map[string]string{gce.AnnotationBackend: gce.EndpointGroups}
		service.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		if err := b.SetPods(ctx, service, gce.PodsOn(0, 1, 2)...); err != nil {
			return nil, err
		}
	}
	created, err := b.Client.CoreV1().Services(service.Namespace).Create(ctx, service, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create the Service %s: %w", name, err)
	}
	return created, nil
}

// A template is a Service, and the resources of its own that the controller made for it.
type template struct {
	service *v1.Service
	// resources is the JSON of a fake.State without IDs.
	resources string
}

// seed brings the cluster up to so many Services, all in sync. The controller
// makes the first and the rest are copies, since the write limit would draw
// out their creation for minutes.
func (b *bench) seed(ctx context.Context, services int) error {
	if b.services >= services {
		return nil
	}
	b.progress.Printf("Seeding %d Services", services)
	if b.template == nil {
		if err := b.makeTemplate(ctx); err != nil {
			return err
		}
	}
	b.halt()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(seedWorkers)
	for ; b.services < services; b.services++ {
		i := b.services
		group.Go(func() error { return b.clone(ctx, serviceName(i), cloneIP(i)) })
	}
	return group.Wait()
}

func (b *bench) makeTemplate(ctx context.Context) error {
	if err := b.launch(ctx); err != nil {
		return err
	}
	if _, err := b.timeNewService(ctx); err != nil {
		return err
	}
	service, err := b.Client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, serviceName(0), metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the first Service: %w", err)
	}
	all, base := b.Cloud.Dump(), cloudprovider.DefaultLoadBalancerName(service)
	resources, err := json.Marshal(fake.State{
		Addresses: own(all.Addresses, base, func(r *compute.Address) (string, *uint64) { return r.Name, &r.Id }),
		ForwardingRules: own(all.ForwardingRules, base, func(r *compute.ForwardingRule) (string, *uint64) {
			return r.Name, &r.Id
		}),
		TargetPools: own(all.TargetPools, base, func(r *compute.TargetPool) (string, *uint64) {
			return r.Name, &r.Id
		}),
		Firewalls: own(all.Firewalls, base, func(r *compute.Firewall) (string, *uint64) { return r.Name, &r.Id }),
		HealthChecks: own(all.HealthChecks, base, func(r *compute.HealthCheck) (string, *uint64) {
			return r.Name, &r.Id
		}),
		BackendServices: own(all.BackendServices, base, func(r *compute.BackendService) (string, *uint64) {
			return r.Name, &r.Id
		}),
		NetworkEndpointGroups: own(all.NetworkEndpointGroups, base,
			func(r *compute.NetworkEndpointGroup) (string, *uint64) { return r.Name, &r.Id }),
		NetworkEndpoints: all.NetworkEndpoints,
	})
	if err != nil {
		return fmt.Errorf("encode the first Service's resources: %w", err)
	}
	b.template = &template{service: service, resources: string(resources)}
	return nil
}

// own keeps the resources that are named after base, and clears their IDs.
func own[T any](resources []T, base string, identify func(T) (name string, id *uint64)) []T {
	return slices.DeleteFunc(resources, func(resource T) bool {
		name, id := identify(resource)
		*id = 0
		return !strings.Contains(name, base)
	})
}

func (b *bench) clone(ctx context.Context, name string, ip netip.Addr) error {
	original := b.template.service
	service, err := b.createService(ctx, name, original.Finalizers...)
	if err != nil {
		return err
	}
	service.Status = *original.Status.DeepCopy()
	service.Status.LoadBalancer.Ingress[0].IP = ip.String()
	_, err = b.Client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("set the status of %s: %w", name, err)
	}

	oldPort, newPort := original.Spec.HealthCheckNodePort, service.Spec.HealthCheckNodePort
	rename := strings.NewReplacer(
		fmt.Sprintf(`"port":%d`, oldPort), fmt.Sprintf(`"port":%d`, newPort),
		fmt.Sprintf(`["%d"]`, oldPort), fmt.Sprintf(`["%d"]`, newPort),
		cloudprovider.DefaultLoadBalancerName(original), cloudprovider.DefaultLoadBalancerName(service),
		string(original.UID), string(service.UID),
		original.Name, name,
		original.Status.LoadBalancer.Ingress[0].IP, ip.String(),
	)
	resources, err := fake.ReadState(strings.NewReader(rename.Replace(b.template.resources)))
	if err == nil {
		err = b.Cloud.Load(resources)
	}
	if err != nil {
		return fmt.Errorf("copy resources for %s: %w", name, err)
	}
	return nil
}

// foreignState returns so many resources, of the kinds that the controller
// lists, as someone else's load balancers in the same region and network.
func foreignState(resources int) fake.State {
	const (
		kinds, members = 4, 20
		project        = "https://www.googleapis.com/compute/v1/projects/" + gce.Project
		region         = project + "/regions/" + gce.Region
	)
	instances := make([]string, members)
	for i := range instances {
		instances[i] = fmt.Sprintf("%s/zones/%s-a/instances/theirs-%d", project, gce.Region, i)
	}
	var state fake.State
	for i := range resources / kinds {
		name, ip := fmt.Sprintf("theirs-%d", i), foreignIP(i).String()
		pool := &compute.TargetPool{SelfLink: region + "/targetPools/" + name, Instances: instances}
		state.TargetPools = append(state.TargetPools, pool)
		state.Addresses = append(state.Addresses, &compute.Address{
			SelfLink: region + "/addresses/" + name, Address: ip, AddressType: "EXTERNAL", NetworkTier: "PREMIUM",
		})
		state.ForwardingRules = append(state.ForwardingRules, &compute.ForwardingRule{
			SelfLink: region + "/forwardingRules/" + name, IPAddress: ip, IPProtocol: "TCP", PortRange: "443-443",
			LoadBalancingScheme: "EXTERNAL", NetworkTier: "PREMIUM", Target: pool.SelfLink,
		})
		state.Firewalls = append(state.Firewalls, &compute.Firewall{
			SelfLink:     project + "/global/firewalls/" + name,
			Network:      project + "/global/networks/default",
			Direction:    "INGRESS",
			Priority:     1000,
			Allowed:      []*compute.FirewallAllowed{{IPProtocol: "tcp", Ports: []string{"443"}}},
			SourceRanges: []string{"0.0.0.0/0"}, DestinationRanges: []string{ip}, TargetTags: []string{"theirs"},
		})
	}
	return state
}
