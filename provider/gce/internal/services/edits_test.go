package services

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	keyType          = "networking.gke.io/load-balancer-type"
	keyTier          = "cloud.google.com/network-tier"
	keyGlobal        = "networking.gke.io/internal-load-balancer-allow-global-access"
	keySubnet        = "networking.gke.io/internal-load-balancer-subnet"
	keyShare         = "cloud.google.com/load-balancer-backend-share"
	keyInterruptions = "holdfast-lb.io/interruptions"
	keyPaused        = "holdfast-lb.io/paused"
	keyBackend       = "holdfast-lb.io/backend"
	keyIPv6Subnet    = "holdfast-lb.io/ipv6-subnet"
	keyDraining      = "holdfast-lb.io/connection-draining"
	keyLogging       = "holdfast-lb.io/logging"
	keySampleRate    = "holdfast-lb.io/logging-sample-rate"
	keyInterval      = "holdfast-lb.io/health-check-interval"
	keyLabels        = "holdfast-lb.io/forwarding-rule-labels"
	keyWeighted      = "networking.gke.io/weighted-load-balancing"
)

// An edit is what a user does to a Service.
type edit func(*v1.Service)

// ports takes "80" for TCP, and "53/UDP".
func ports(specs ...string) edit {
	return func(s *v1.Service) {
		s.Spec.Ports = nil
		for _, spec := range specs {
			number, protocol, named := strings.Cut(spec, "/")
			if !named {
				protocol = "TCP"
			}
			port, _ := strconv.ParseInt(number, 10, 32)
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Port: int32(port), Protocol: v1.Protocol(protocol)})
		}
	}
}

// annotation sets a key, or removes it for "".
func annotation(key, value string) edit {
	return func(s *v1.Service) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
		if value == "" {
			delete(s.Annotations, key)
		}
	}
}

func local(checkPort int32) edit {
	return func(s *v1.Service) {
		s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, checkPort
	}
}

func clusterPolicy(s *v1.Service) {
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyCluster, 0
}

func sources(ranges ...string) edit {
	return func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = ranges }
}

func onIP(ip string) edit { return func(s *v1.Service) { s.Spec.LoadBalancerIP = ip } }

func finalizer(name string) edit {
	return func(s *v1.Service) { s.Finalizers = append(s.Finalizers, name) }
}

func sticky(s *v1.Service)   { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP }
func unsticky(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityNone }
func internal(s *v1.Service) { annotation(keyType, "Internal")(s) }
func external(s *v1.Service) { annotation(keyType, "")(s) }
func deleted(s *v1.Service)  { s.DeletionTimestamp = new(metav1.Now()) }

func groups(s *v1.Service)  { annotation(keyBackend, "endpoint-groups")(s) }
func classic(s *v1.Service) { annotation(keyBackend, "classic")(s) }

func families(families ...v1.IPFamily) edit {
	return func(s *v1.Service) { s.Spec.IPFamilies = families }
}

func ipv4Only(s *v1.Service)  { families(v1.IPv4Protocol)(s) }
func ipv6Only(s *v1.Service)  { families(v1.IPv6Protocol)(s) }
func dualStack(s *v1.Service) { families(v1.IPv4Protocol, v1.IPv6Protocol)(s) }

// internalIPv6 names the subnetwork that has internal IPv6 ranges.
func internalIPv6(s *v1.Service) {
	internal(s)
	annotation(keyIPv6Subnet, "other")(s)
}

// hasFamilyOf reports whether a Service has an IP's family.
func hasFamilyOf(s *v1.Service, ip netip.Addr) bool {
	if ip.Is6() {
		return slices.Contains(s.Spec.IPFamilies, v1.IPv6Protocol)
	}
	return len(s.Spec.IPFamilies) == 0 || slices.Contains(s.Spec.IPFamilies, v1.IPv4Protocol)
}

// clusterIP also wipes what the API server wipes with a change of type.
func clusterIP(s *v1.Service) {
	s.Spec.Type, s.Status.LoadBalancer = v1.ServiceTypeClusterIP, v1.LoadBalancerStatus{}
	s.Spec.ExternalTrafficPolicy, s.Spec.HealthCheckNodePort, s.Spec.LoadBalancerIP = "", 0, ""
}

func isInternal(s *v1.Service) bool { return s.Annotations[keyType] == "Internal" }
func isLocal(s *v1.Service) bool {
	return s.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}
