package lbclass

import v1 "k8s.io/api/core/v1"

// Concerns reports whether a Service asks this controller for a load balancer, or waits for it to delete one.
func (s Selector) Concerns(service *v1.Service) bool {
	return s.Wants(service) || Releases(service) || !Has(service) && s.Finalizes(service)
}
