// Package project keeps gce.Cluster at the import path under which it was released.
package project

import "github.com/holdfast-lb/holdfast/internal/gce/project"

// Cluster answers from the current Kubernetes objects, without I/O.
type Cluster project.Cluster
