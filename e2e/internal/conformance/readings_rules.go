package conformance

import (
	"net/netip"

	"google.golang.org/api/compute/v1"
)

func addressReadings() []reading {
	return []reading{
		ask("second-rule-on-ephemeral-ip", refused, func(t *trial) string {
			pool := t.poolOf()
			ip := t.ipOf(t.do(t.poolRule(pool, "", 1)))
			return t.try(t.poolRule(pool, ip.String(), 2)).verdict()
		}),
		ask("pool-and-service-on-one-ip", accepted, func(t *trial) string {
			address := t.do(t.address(compute.Address{}))
			t.do(t.poolRule(t.poolOf(), address, 1))
			return t.try(t.rule(compute.ForwardingRule{
				BackendService: t.externalBackend(), IPAddress: address, IPProtocol: "TCP", Ports: []string{"2"},
			})).verdict()
		}),
		ask("delete-used-address", accepted, func(t *trial) string {
			address := t.do(t.address(compute.Address{}))
			t.do(t.poolRule(t.poolOf(), address, 1))
			return t.try(deletion(address)).verdict()
		}),
		ask("delete-used-shared-address", accepted, func(t *trial) string {
			address := t.do(t.internalAddress(sharedPurpose))
			t.do(t.internalRule(t.emptyBackend(), address, 1))
			return t.try(deletion(address)).verdict()
		}),
		ask("reserve-released-external-ip", refused, func(t *trial) string {
			ip := t.releasedIP(t.address(compute.Address{}))
			return t.try(t.address(compute.Address{Address: ip.String()})).verdict()
		}),
		ask("reserve-released-internal-ip", accepted, func(t *trial) string {
			ip := t.releasedIP(t.internalAddress(""))
			return t.try(t.address(compute.Address{AddressType: schemeInternal, Address: ip.String()})).verdict()
		}),
		ask("next-internal-ip", "Another", func(t *trial) string {
			released := t.releasedIP(t.internalAddress(""))
			return either(t.ipOf(t.do(t.internalAddress(""))) == released, "The released one", "Another")
		}),
		ask("rule-on-free-internal-ip", accepted, func(t *trial) string {
			backend := t.emptyBackend()
			return t.try(t.internalRule(backend, t.releasedIP(t.internalAddress("")).String(), 1)).verdict()
		}),
		ask("promote-ip-to-shared", "Refused with 409", func(t *trial) string {
			ip := t.ipOf(t.do(t.internalRule(t.emptyBackend(), "", 1)))
			shared := compute.Address{AddressType: schemeInternal, Address: ip.String(), Purpose: sharedPurpose}
			return t.try(t.address(shared)).withStatus()
		}),
		ask("share-ip-without-purpose", "Refused with 409", func(t *trial) string {
			address, backend := t.do(t.internalAddress("")), t.emptyBackend()
			t.do(t.internalRule(backend, address, 1))
			return t.try(t.internalRule(backend, address, 2)).withStatus()
		}),
		ask("default-purpose", "GCE_ENDPOINT", func(t *trial) string {
			return read[compute.Address](t, t.do(t.internalAddress(""))).Purpose
		}),
	}
}

func (t *trial) releasedIP(reservation write) netip.Addr {
	ip := t.ipOf(t.do(reservation))
	t.do(deletion(reservation.link))
	return ip
}

func ruleReadings() []reading {
	return []reading{
		ask("set-target-from-service", refused, func(t *trial) string {
			rule := t.do(t.internalRule(t.emptyBackend(), "", 1))
			return t.try(action(rule, "setTarget", compute.TargetReference{Target: t.emptyBackend()})).verdict()
		}),
		ask("patch-tier", refused, func(t *trial) string {
			rule := t.do(t.poolRule(t.poolOf(), "", 1))
			return t.try(patch(rule, compute.ForwardingRule{NetworkTier: "STANDARD"})).verdict()
		}),
		ask("default-port-range", "1-65535", func(t *trial) string {
			rule := t.do(t.rule(compute.ForwardingRule{Target: t.poolOf(), IPProtocol: "TCP"}))
			return read[compute.ForwardingRule](t, rule).PortRange
		}),
		ask("default-protocol", "TCP", func(t *trial) string {
			rule := t.do(t.rule(compute.ForwardingRule{Target: t.poolOf(), PortRange: "1"}))
			return read[compute.ForwardingRule](t, rule).IPProtocol
		}),
		ask("pool-rule-with-ports", refused, func(t *trial) string {
			rule := compute.ForwardingRule{Target: t.poolOf(), IPProtocol: "TCP", Ports: []string{"1"}}
			return t.try(t.rule(rule)).verdict()
		}),
	}
}

func referenceReadings() []reading {
	return []reading{
		ask("delete-used-check", refused, func(t *trial) string {
			check := t.do(t.legacyCheck())
			t.do(t.pool(compute.TargetPool{HealthChecks: []string{check}}))
			return t.try(deletion(check)).verdict()
		}),
		ask("delete-used-group", refused, func(t *trial) string {
			group := t.group()
			t.backend(compute.BackendService{}, group)
			return t.try(deletion(group)).verdict()
		}),
		ask("delete-used-service", refused, func(t *trial) string {
			backend := t.emptyBackend()
			t.do(t.internalRule(backend, "", 1))
			return t.try(deletion(backend)).verdict()
		}),
		ask("delete-used-pool", "Refused in the reply", func(t *trial) string {
			pool := t.poolOf()
			t.do(t.poolRule(pool, "", 1))
			return t.try(deletion(pool)).delivery()
		}),
		ask("change-protocol-under-rule", refused, func(t *trial) string {
			backend := t.emptyBackend()
			t.do(t.internalRule(backend, "", 1))
			return t.try(t.patchBackend(backend, compute.BackendService{Protocol: "UDP"})).verdict()
		}),
		ask("remove-unused-check", "Refused with 400", func(t *trial) string {
			body := compute.TargetPoolsRemoveHealthCheckRequest{
				HealthChecks: []*compute.HealthCheckReference{{HealthCheck: t.do(t.legacyCheck())}},
			}
			return t.try(action(t.poolOf(), "removeHealthCheck", body)).withStatus()
		}),
	}
}

// delivery is the verdict for a reading in which it matters how a refusal arrives.
func (o outcome) delivery() string {
	if o.ok() {
		return accepted
	}
	return refused + either(o.refusal.inOperation, " in the operation", " in the reply")
}

func routeReadings() []reading {
	return []reading{
		ask("route-to-missing-vm", "Refused with 404", func(t *trial) string {
			return t.try(t.route(compute.Route{NextHopInstance: t.missingVM()})).withStatus()
		}),
		ask("route-to-unassigned-ip", "Accepted with a warning", func(t *trial) string {
			route := t.route(compute.Route{NextHopIp: t.ipOf(t.do(t.internalAddress(""))).String()})
			if !t.try(route).ok() {
				return refused
			}
			return either(len(read[compute.Route](t, route.link).Warnings) > 0, "Accepted with a warning", accepted)
		}),
		ask("route-to-shared-ip", refused, func(t *trial) string {
			rule := t.do(t.internalRule(t.emptyBackend(), t.do(t.internalAddress(sharedPurpose)), 1))
			return t.try(t.route(compute.Route{NextHopIlb: rule})).verdict()
		}),
	}
}
