package main

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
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
		{"networking.gke.io/load-balancer-ip-addresses", "the fake project has no reserved address"},
		{"cloud.google.com/l4-rbs", "it would leave the Service to ingress-gce"},
	} {
		if _, found := service.Annotations[annotation.key]; found {
			changes = append(changes,
				fmt.Sprintf("Leaving out annotation %s, since %s.", annotation.key, annotation.why))
			delete(service.Annotations, annotation.key)
		}
	}
	// Ranges that do not parse stay, for the API server or the controller to explain.
	if ranges, err := servicehelpers.GetLoadBalancerSourceRanges(service); err == nil {
		own := netip.PrefixFrom(client, client.BitLen()).String()
		admitted := false
		for _, allowed := range ranges {
			admitted = admitted || allowed.Contains(net.IP(client.AsSlice()))
		}
		if !admitted {
			changes = append(changes,
				fmt.Sprintf("Adding %s to the source ranges, since the demo's traffic comes from there.", own))
			spec.LoadBalancerSourceRanges = append(slices.Sorted(slices.Values(ranges.StringSlice())), own)
		}
	}
	return service, changes
}
