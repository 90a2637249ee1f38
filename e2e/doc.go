// Package e2e tests the built cloud-controller-manager against a real etcd and
// kube-apiserver and the fake Compute API, with real traffic on loopback.
//
// Run it with make test, or by itself:
//
//	KUBEBUILDER_ASSETS="$(hack/control-plane.sh)" go test ./e2e/
package e2e
