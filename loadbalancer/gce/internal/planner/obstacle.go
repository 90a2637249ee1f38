// Package planner keeps gce.Obstacle at the import path under which it was released.
package planner

import "github.com/holdfast-lb/holdfast/internal/gce/planner"

// Obstacle is something that the upstream provider would rebuild or trip over.
type Obstacle planner.Obstacle
