package controlplane

import (
	"fmt"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ConditionInSync is the type of Holdfast's condition on a Service.
const ConditionInSync = "holdfast-lb.io/InSync"

// NewService returns the plainest LoadBalancer Service: TCP port 80, in the default namespace.
func NewService(name string) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{Port(v1.ProtocolTCP, 80)}},
	}
}

// Port returns a Service's port, named after its protocol and number.
func Port(protocol v1.Protocol, number int32) v1.ServicePort {
	return v1.ServicePort{
		Name: fmt.Sprintf("%s-%d", strings.ToLower(string(protocol)), number), Protocol: protocol, Port: number,
	}
}

// InSync returns Holdfast's condition, or nil.
func InSync(service *v1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, ConditionInSync)
}

// ServedIP returns the first IP of a Service that is in sync, or else why there is none.
func ServedIP(service *v1.Service) (netip.Addr, error) {
	condition := InSync(service)
	switch {
	case condition == nil:
		return netip.Addr{}, fmt.Errorf("the Service %s has not been synced", service.Name)
	case condition.Status != metav1.ConditionTrue:
		return netip.Addr{}, fmt.Errorf("the Service %s is not in sync: %s: %s",
			service.Name, condition.Reason, condition.Message)
	}
	return PublishedIP(service)
}

// PublishedIP returns the first IP in a Service's status, whether or not it is in sync.
func PublishedIP(service *v1.Service) (netip.Addr, error) {
	ips, err := PublishedIPs(service)
	if err != nil {
		return netip.Addr{}, err
	}
	return ips[0], nil
}

// PublishedIPs returns the IPs in a Service's status. It must have one, or an IPv4 and then an IPv6 address.
func PublishedIPs(service *v1.Service) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		ip, err := netip.ParseAddr(ingress.IP)
		if err != nil {
			return nil, fmt.Errorf("the IP of the Service %s: %w", service.Name, err)
		}
		ips = append(ips, ip)
	}
	isDualStack := len(ips) == 2 && ips[0].Is4() && ips[1].Is6()
	if len(ips) != 1 && !isDualStack {
		return nil, fmt.Errorf("the Service %s publishes the IPs %v", service.Name, ips)
	}
	return ips, nil
}
