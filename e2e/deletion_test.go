package e2e

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/controlplane"
	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

func TestNothingIsLeftBehind(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 3})
	r.start(t)
	local := policy(v1.ServiceExternalTrafficPolicyLocal)
	shapes := map[string][]edit{
		"plain":          nil,
		"local-mixed":    {local, ports(tcp(80), udp(443))},
		"internal":       {internal()},
		"internal-local": {internal(), local},
	}

	for _, controllerIsDown := range []bool{false, true} {
		t.Run(fmt.Sprintf("controller down: %t", controllerIsDown), func(t *testing.T) {
			for name, shape := range shapes {
				r.serve(t, "deleted-"+name, shape...)
				r.serve(t, "retyped-"+name, shape...)
			}
			if controllerIsDown {
				r.controller.Kill()
			}
			for name := range shapes {
				r.delete(t, "deleted-"+name)
				r.update(t, "retyped-"+name, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
			}
			if controllerIsDown {
				r.start(t)
			}

			for name := range shapes {
				r.awaitGone(t, "deleted-"+name)
				r.eventually(t, func() error { return checkUnmarked(r.get(t, "retyped-"+name)) })
			}
			r.wantOnly(t)
			for name := range shapes {
				r.delete(t, "retyped-"+name)
			}
		})
	}
}

func checkUnmarked(service *v1.Service) error {
	if len(service.Finalizers) > 0 || len(service.Status.LoadBalancer.Ingress) > 0 ||
		controlplane.InSync(service) != nil {
		return fmt.Errorf("%s still has the finalizers %q and the status %v",
			service.Name, service.Finalizers, service.Status)
	}
	return nil
}
