// Package gce reconciles one Service's load balancer on Google Compute Engine:
// it observes the project, plans the steps and applies them.
package gce

import "github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"

// Config describes the cluster's place in GCE.
type Config = model.Config
