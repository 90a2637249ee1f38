package main

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/fake"
)

// adaptService returns a Service as it can be created in the demo's cluster and
// reached from client, and the changes that its owner would notice.
func adaptService(saved *v1.Service, client netip.Addr) (*v1.Service, []string) {
	// Copy only the fields that a user sets. The Service's last cluster may have assigned the others.
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: saved.Name, Namespace: cmp.Or(saved.Namespace, metav1.NamespaceDefault),
			Labels: saved.Labels, Annotations: maps.Clone(saved.Annotations),
		},
		Spec: *saved.Spec.DeepCopy(),
	}
	spec := &service.Spec
	spec.ClusterIP, spec.ClusterIPs = "", nil

	var changes []string
	if spec.LoadBalancerIP != "" {
		changes = append(changes,
			fmt.Sprintf("Leaving out loadBalancerIP %s, which the fake project does not hold.", spec.LoadBalancerIP))
		spec.LoadBalancerIP = ""
	}
	for _, annotation := range []struct{ key, why string }{
		{"networking.gke.io/internal-load-balancer-subnet", "the fake project has only its own subnetwork"},
		{gce.AnnotationIPv6Subnet, "the fake project has only its own subnetwork"},
		{"networking.gke.io/load-balancer-ip-addresses", "the fake project has no reserved address"},
		{"cloud.google.com/l4-rbs", "it would leave the Service to ingress-gce"},
	} {
		if _, found := service.Annotations[annotation.key]; found {
			changes = append(changes,
				fmt.Sprintf("Leaving out annotation %s, since %s.", annotation.key, annotation.why))
			delete(service.Annotations, annotation.key)
		}
	}
	// Without a list of families, the API server gives both to a Service that prefers them.
	hasIPv6 := slices.Contains(spec.IPFamilies, v1.IPv6Protocol) ||
		spec.IPFamilyPolicy != nil && *spec.IPFamilyPolicy != v1.IPFamilyPolicySingleStack
	clients := []netip.Addr{client}
	if hasIPv6 {
		clients = append(clients, fake.IPv6Client(client))
	}
	if hasIPv6 && isInternal(service) {
		changes = append(changes, fmt.Sprintf("Setting annotation %s to %s, the subnetwork with internal IPv6.",
			gce.AnnotationIPv6Subnet, gce.InternalIPv6Subnetwork))
		service.Annotations[gce.AnnotationIPv6Subnet] = gce.InternalIPv6Subnetwork
	}
	for _, client := range clients {
		changes = append(changes, admit(service, client)...)
	}
	return service, changes
}

func isInternal(service *v1.Service) bool {
	scheme := cmp.Or(service.Annotations["networking.gke.io/load-balancer-type"],
		service.Annotations["cloud.google.com/load-balancer-type"])
	return strings.EqualFold(scheme, "Internal")
}

// admit adds a client to the source ranges, if there are any and they lack it.
func admit(service *v1.Service, client netip.Addr) (changes []string) {
	if len(service.Spec.LoadBalancerSourceRanges) == 0 &&
		service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey] == "" {
		return nil
	}
	ranges, err := servicehelpers.GetLoadBalancerSourceRanges(service)
	if err != nil {
		return nil // Ranges that do not parse stay, for the API server or the controller to explain.
	}
	for _, allowed := range ranges {
		if allowed.Contains(net.IP(client.AsSlice())) {
			return nil
		}
	}
	own := netip.PrefixFrom(client, client.BitLen()).String()
	service.Spec.LoadBalancerSourceRanges = append(slices.Sorted(slices.Values(ranges.StringSlice())), own)
	return []string{fmt.Sprintf("Adding %s to the source ranges, since the demo's traffic comes from there.", own)}
}
