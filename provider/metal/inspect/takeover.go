package inspect

import (
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Check returns the faults of a file's text, each with the name, the line and the field.
func Check(name, text string) error {
	_, err := config.Parse(name, text)
	return err
}

// Adoption is how far Holdfast has taken a Service's addresses over from another load balancer.
type Adoption struct {
	// Recorded says that the controller counts them as its own, and Done that a director has held them.
	Recorded, Done bool
	// Pool is empty if none has them.
	Pool string
}

// AdoptionOf reads a Service's status.
func AdoptionOf(service *v1.Service) Adoption {
	assignment, recorded := record.Read(service), record.IsAssigned(service)
	return Adoption{Recorded: recorded, Done: recorded && assignment.Stage == record.StageDone, Pool: assignment.Pool}
}
