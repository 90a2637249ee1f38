package conformance

import "google.golang.org/api/compute/v1"

// serviceReadings are about backend services, and the moves between them and pools.
func serviceReadings() []reading {
	return []reading{
		ask("set-target-to-pool", refused, func(t *trial) string {
			rule := t.do(t.externalRule(t.externalBackend(), "", 1))
			return t.try(action(rule, "setTarget", compute.TargetReference{Target: t.poolOf()})).verdict()
		}),
		ask("set-target-to-other-service", refused, func(t *trial) string {
			rule := t.do(t.externalRule(t.externalBackend(), "", 1))
			return t.try(action(rule, "setTarget", compute.TargetReference{Target: t.externalBackend()})).verdict()
		}),
		ask("instance-groups-to-endpoint-groups", refused, func(t *trial) string {
			return t.replaceBackend(t.group(), t.endpointGroup()).verdict()
		}),
		ask("endpoint-groups-to-instance-groups", refused, func(t *trial) string {
			return t.replaceBackend(t.endpointGroup(), t.group()).verdict()
		}),
		ask("l3-default-beside-pool", refused, func(t *trial) string {
			address := t.do(t.address(compute.Address{}))
			t.do(t.poolRule(t.poolOf(), address, 1))
			return t.try(t.l3DefaultRule(t.externalBackend(), address)).verdict()
		}),
		ask("strong-affinity", refused, func(t *trial) string {
			return t.try(t.patchBackend(t.externalBackend(), compute.BackendService{
				SessionAffinity: "CLIENT_IP",
				ConnectionTrackingPolicy: &compute.BackendServiceConnectionTrackingPolicy{
					EnableStrongAffinity: true, TrackingMode: "PER_SESSION",
				},
			})).verdict()
		}),
		ask("disable-logging-alone", refused, func(t *trial) string {
			on := &compute.BackendServiceLogConfig{Enable: true, SampleRate: 0.5}
			off := &compute.BackendServiceLogConfig{ForceSendFields: []string{"Enable"}}
			backend := t.backend(compute.BackendService{LogConfig: on})
			return t.try(t.patchBackend(backend, compute.BackendService{LogConfig: off})).verdict()
		}),
	}
}

// replaceBackend swaps the only group of an internal backend service under a rule, in one write.
func (t *trial) replaceBackend(old, next string) outcome {
	backend := t.backend(compute.BackendService{}, old)
	t.do(t.internalRule(backend, "", 1))
	return t.try(t.patchBackend(backend, compute.BackendService{Backends: backendsOf(next)}))
}
