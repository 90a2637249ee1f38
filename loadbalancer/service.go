package loadbalancer

import v1 "k8s.io/api/core/v1"

// WantedBy reports whether a Service asks the cluster's default controller for
// a load balancer. One with a class is another controller's.
func WantedBy(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil &&
		service.DeletionTimestamp == nil
}
