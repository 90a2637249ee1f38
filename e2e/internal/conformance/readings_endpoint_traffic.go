package conformance

import (
	"time"

	"google.golang.org/api/compute/v1"
)

// endpointTrafficReadings use external balancers, so any number can have the node at once.
func endpointTrafficReadings() []reading {
	return []reading{
		ask("connection-after-move-to-service", kept, func(t *trial) string {
			b := t.externalBalancer()
			next := t.externalBackend(t.endpointGroup(b.node.vm))
			return t.fateOf(b, action(b.rule, "setTarget", compute.TargetReference{Target: next}))
		}),
		ask("connection-over-l3-default", cut, func(t *trial) string {
			b := t.endpointBalancer()
			t.do(t.l3DefaultRule(b.target, t.do(t.address(compute.Address{Address: b.at.Addr().String()}))))
			return t.fateOf(b, deletion(b.rule))
		}),
		ask("detach-operation", "After the draining", func(t *trial) string {
			b := t.endpointBalancer()
			began := time.Now()
			t.do(action(b.group, detachVerb, endpoint(b.node.vm)))
			return either(time.Since(began) >= t.drainingTimeout(), "After the draining", "Earlier")
		}),
		ask("endpoint-while-draining", "Not listed", func(t *trial) string {
			b := t.endpointBalancer()
			return t.during(t.detach(b), func() string {
				return either(len(t.endpointsOf(b.group)) > 0, "Listed", "Not listed")
			})
		}),
		ask("attach-while-draining", notReady, func(t *trial) string {
			b := t.endpointBalancer()
			return t.tryDuring(t.detach(b), action(b.group, attachVerb, endpoint(b.node.vm))).withStatus()
		}),
	}
}

func (t *trial) endpointBalancer() balancer {
	b := balancer{node: t.site.nodes[0]}
	b.group = t.endpointGroup(b.node.vm)
	b.target = t.backend(compute.BackendService{
		LoadBalancingScheme: schemeExternal, Protocol: anyProtocol, ConnectionDraining: t.draining(),
	}, b.group)
	b.rule = t.do(t.externalRule(b.target, "", echoPort))
	return t.open(b)
}

// detach is drain for an endpoint group.
func (t *trial) detach(b balancer) *compute.Operation {
	return t.startDraining(action(b.group, detachVerb, endpoint(b.node.vm)))
}
