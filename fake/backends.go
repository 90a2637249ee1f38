package fake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

const (
	maxGroupsPerService = 50

	byConnection = "CONNECTION"
	fieldGroup   = "resource.backends.group"
)

// groupsOf returns a service's instance groups or endpoint groups.
func groupsOf(service *compute.BackendService) []ref {
	groups := make([]ref, len(service.Backends))
	for i, backend := range service.Backends {
		groups[i] = refOf(backend.Group)
	}
	return groups
}

func hasBackend(service *compute.BackendService, group ref) bool {
	return slices.ContainsFunc(service.Backends, func(b *compute.Backend) bool { return refOf(b.Group) == group })
}

// serviceWithBackend returns a backend service that has the group, or "".
func (c *Cloud) serviceWithBackend(group ref) ref {
	return c.live.services.find(func(s *compute.BackendService) bool { return hasBackend(s, group) })
}

// backendType returns the collection of a service's groups, or "" if it has none.
func backendType(service *compute.BackendService) string {
	if service == nil || len(service.Backends) == 0 {
		return ""
	}
	return refOf(service.Backends[0].Group).collection()
}

func (c *Cloud) admitBackends(p proposal[compute.BackendService]) error {
	s := p.next
	if err := checkCount("resource.backends", s.Backends, maxGroupsPerService); err != nil {
		return err
	}
	network := refOf(s.Network)
	for i, backend := range s.Backends {
		own, err := c.admitBackendGroup(p.at, backend)
		if err != nil {
			return err
		}
		network = cmp.Or(network, own)
		sameGroup := func(earlier *compute.Backend) bool { return earlier.Group == backend.Group }
		switch {
		case slices.ContainsFunc(s.Backends[:i], sameGroup):
			return errInvalid(fieldGroup, backend.Group, "Duplicate groups in backend service.")
		case refOf(backend.Group).collection() != backendType(s):
			return errInvalid(fieldGroup, backend.Group,
				"A backend service cannot have both instance groups and network endpoint groups.")
		case s.LoadBalancingScheme == internal && own != "" && own != network:
			return errInvalid(fieldGroup, backend.Group,
				"The backends of an INTERNAL backend service must be in one network.")
		}
		if err := admitBalancingMode(s, i); err != nil {
			return err
		}
	}
	before, after := backendType(p.old), backendType(s)
	if before != "" && after != "" && before != after && !c.opts.AllowBackendTypeChange {
		return errInvalid(fieldGroup, s.Backends[0].Group, "The type of the backends cannot be changed in one update.")
	}
	shuffle(c, s.Backends)
	if after != instanceGroups {
		return nil
	}
	return c.live.checkSoleBalancedGroups(p.at, s)
}

// admitBackendGroup resolves a backend's group, and returns its network if it has one yet.
func (c *Cloud) admitBackendGroup(at ref, backend *compute.Backend) (network ref, err error) {
	if !strings.Contains(backend.Group, "://") {
		return "", errInvalid(fieldGroup, backend.Group, "Must be a fully qualified URL.")
	}
	if refOf(backend.Group).collection() != endpointGroups {
		group, err := c.kinds.groups.follow(at, fieldGroup, &backend.Group)
		if err != nil {
			return "", err
		}
		return refOf(group.Network), nil
	}
	group, err := c.kinds.endpointGroups.follow(at, fieldGroup, &backend.Group)
	if err != nil {
		return "", err
	}
	if group.NetworkEndpointType != vmIPEndpoints {
		return "", errInvalid(fieldGroup, backend.Group, "The network endpoint group must be of type GCE_VM_IP.")
	}
	return refOf(group.Network), nil
}

func admitBalancingMode(s *compute.BackendService, index int) error {
	b, field := s.Backends[index], fmt.Sprintf("resource.backends[%d]", index)
	b.BalancingMode = cmp.Or(b.BalancingMode, byConnection)
	if b.BalancingMode != byConnection {
		return errInvalid(field+".balancingMode", b.BalancingMode,
			"Balancing mode must be CONNECTION for an "+s.LoadBalancingScheme+" backend service.")
	}
	counts := cmp.Or(b.MaxConnections, b.MaxConnectionsPerEndpoint, b.MaxConnectionsPerInstance, b.MaxRate)
	ratios := cmp.Or(b.CapacityScaler, b.MaxRatePerEndpoint, b.MaxRatePerInstance, b.MaxUtilization)
	if counts != 0 || ratios != 0 {
		return errInvalid(field, b.Group, "A backend of a passthrough load balancer takes no capacity settings.")
	}
	return nil
}

// balancedGroups returns the instance groups that are backends of any service but the given one.
func (w *world) balancedGroups(except ref) map[ref]bool {
	groups := map[ref]bool{}
	for at, service := range w.services.rows {
		for _, backend := range service.Backends {
			if group := refOf(backend.Group); at != except && group.collection() == instanceGroups {
				groups[group] = true
			}
		}
	}
	return groups
}

func (w *world) checkSoleBalancedGroups(at ref, s *compute.BackendService) error {
	balanced := w.balancedGroups(at)
	for _, group := range groupsOf(s) {
		if err := w.checkSoleBalancedGroup(group, w.members[group], balanced); err != nil {
			return err
		}
		balanced[group] = true
	}
	return nil
}

// checkSoleBalancedGroup refuses members of group that are in another of the balanced groups.
func (w *world) checkSoleBalancedGroup(group ref, members []string, balanced map[ref]bool) error {
	for other := range balanced {
		if other == group || other.scope() != group.scope() && other.isIn(zonal, instanceGroups) {
			continue
		}
		taken := refSet(w.members[other])
		if i := slices.IndexFunc(members, func(link string) bool { return taken[refOf(link)] }); i >= 0 {
			return refusal(http.StatusBadRequest, "instanceInMultipleLoadBalancedIgs",
				"Validation failed for instance '%s': instance may belong to at most one load-balanced instance group.",
				refOf(members[i])).delivered(inEither)
		}
	}
	return nil
}
