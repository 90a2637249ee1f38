// Package cluster tests the built images on real kubelets. Run it with make e2e-cluster.
package cluster
