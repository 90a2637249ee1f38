package inventory

import v1 "k8s.io/api/core/v1"

// IDOf returns the VM that a Node's provider ID names, if it names one.
func IDOf(node *v1.Node) (ID, bool) {
	id, err := parseProviderID(node.Spec.ProviderID)
	return id, err == nil
}
