package conformance

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
)

// The rows of the table of edits in docs/explanation/gce.md.
const (
	rowAffinity     = "Session affinity"
	rowPolicy       = "`externalTrafficPolicy`"
	rowCheckPort    = "Health-check port"
	rowPortRemoved  = "A port removed"
	rowPortAdded    = "A port added outside the rule's range; a second protocol"
	rowInPlace      = "Source ranges, node tags, nodes"
	rowGlobalAccess = "Global access"
	rowMove         = "Another IP, tier or subnet; internal to external or back"
	rowReplacedRule = "A port added to an adopted internal balancer; an eleventh internal rule"
	rowSharing      = "Backend sharing turned on or off; affinity or policy while it is on"
	rowSwap         = "Two Services on one IP swap ports"
	rowType         = "Another `type`"

	rowToGroups      = "External, to endpoint groups"
	rowOtherBackend  = "Internal, to endpoint groups; back to classic"
	rowFamily        = "An IP family added or dropped"
	rowGroupSettings = "Draining, logging"
)

// An edit is one case of a row of that table.
type edit struct {
	row, name string
	// stops says that the table lets traffic stop, and moves that it lets the IP change.
	stops, moves bool
	apply        func(context.Context, *subject) error
	// done reports whether the cloud shows the edit.
	done func(snapshot) bool
	// whyNot, unless nil, returns what the target lacks for the edit, or "".
	whyNot func(context.Context, *subject) (string, error)
}

// A story is the edits of one Service, each starting from where the last left off.
type story struct {
	name     string
	internal bool
	// begin serves the Service.
	begin func(ctx context.Context, c *controller, name string) (*subject, error)
	edits []edit
}

func with(changes ...change) func(context.Context, *controller, string) (*subject, error) {
	return func(ctx context.Context, c *controller, name string) (*subject, error) {
		return c.serve(ctx, name, changes...)
	}
}

func update(changes ...change) func(context.Context, *subject) error {
	return func(ctx context.Context, s *subject) error { return s.update(ctx, changes...) }
}

func stories() []story {
	twoPorts := ports(tcp(keptPort), tcp(nextPort))
	return []story{
		// An external change of affinity is the slowest edit, so it has a Service to itself.
		{name: "edit-affinity", begin: with(), edits: []edit{affinityOn()}},
		{name: "edit-external", begin: with(twoPorts), edits: slices.Concat(
			[]edit{setPolicy(v1.ServiceExternalTrafficPolicyLocal), moveCheckPort()}, commonEdits(),
		)},
		{name: "edit-internal", internal: true, begin: with(twoPorts, internal()), edits: slices.Concat(
			[]edit{affinityOn(), setPolicy(v1.ServiceExternalTrafficPolicyLocal)}, commonEdits(),
			[]edit{globalAccess()},
		)},
		{name: "edit-unshared-ip", internal: true, begin: onUnsharedIP, edits: []edit{
			{row: rowReplacedRule, name: "port added", stops: true, apply: update(twoPorts), done: admits(nextPort)},
			shareBackend(),
		}},
		{name: "edit-shared-ip", begin: withNeighbour, edits: []edit{swapPorts()}},
		{name: "edit-moves", begin: with(), edits: []edit{standardTier(), recreateByType()}},
		{name: "edit-groups-external", begin: with(twoPorts), edits: slices.Concat(
			[]edit{moveToGroups(rowToGroups, false)}, groupEdits(), ipv6Edits(), []edit{moveToClassic()},
		)},
		{name: "edit-groups-internal", internal: true, begin: with(twoPorts, internal()), edits: slices.Concat(
			[]edit{moveToGroups(rowOtherBackend, true)}, groupEdits(), []edit{globalAccess(), moveToClassic()},
		)},
	}
}

func commonEdits() []edit {
	// Together they still admit this machine, wherever it is.
	halves := []string{"0.0.0.0/1", "128.0.0.0/1"}
	return []edit{
		setPolicy(v1.ServiceExternalTrafficPolicyCluster),
		{
			row: rowPortRemoved, name: "port removed", apply: update(ports(tcp(keptPort))),
			done: func(live snapshot) bool { return !admits(nextPort)(live) },
		},
		{
			row: rowPortAdded, name: "port added", apply: update(ports(tcp(keptPort), tcp(farPort))),
			done: admits(farPort),
		},
		{
			row: rowPortAdded, name: "second protocol",
			apply: update(ports(tcp(keptPort), tcp(farPort), port(v1.ProtocolUDP, thirdPort))), done: admits(thirdPort),
		},
		{
			row: rowInPlace, name: "source ranges",
			apply: update(func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = halves }),
			done: func(live snapshot) bool {
				return slices.Equal(slices.Sorted(slices.Values(live.firewall.SourceRanges)), halves)
			},
		},
	}
}

func admits(port int) func(snapshot) bool {
	return func(live snapshot) bool {
		for _, allowed := range live.firewall.Allowed {
			for _, entry := range allowed.Ports {
				// All the ports have five digits, so they compare as text.
				low, high, isRange := strings.Cut(entry, "-")
				if text := strconv.Itoa(port); text == low || isRange && low < text && text <= high {
					return true
				}
			}
		}
		return false
	}
}

func affinityOn() edit {
	return edit{
		row: rowAffinity, name: "affinity on",
		apply: update(func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP }),
		done: func(live snapshot) bool {
			return !strings.HasSuffix(live.target.Name, "-swap") && live.target.SessionAffinity == "CLIENT_IP"
		},
	}
}

func policy(to v1.ServiceExternalTrafficPolicy) change {
	return func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = to }
}

func setPolicy(to v1.ServiceExternalTrafficPolicy) edit {
	return edit{
		row: rowPolicy, name: "policy " + string(to), apply: update(policy(to)),
		done: func(live snapshot) bool {
			return live.checkPort() == int64(cmp.Or(live.service.Spec.HealthCheckNodePort, kubeProxyPort))
		},
	}
}

// moveCheckPort goes by way of policy Cluster, since the port is immutable. A pause hides that from the controller.
func moveCheckPort() edit {
	const paused = "holdfast-lb.io/paused"
	return edit{
		row: rowCheckPort, name: "health-check port",
		apply: func(ctx context.Context, s *subject) error {
			err := s.update(ctx, annotate(paused, "true"), policy(v1.ServiceExternalTrafficPolicyCluster))
			if err != nil {
				return err
			}
			return s.update(ctx, unannotate(paused), policy(v1.ServiceExternalTrafficPolicyLocal))
		},
		done: func(live snapshot) bool { return live.checkPort() == int64(live.service.Spec.HealthCheckNodePort) },
	}
}

func globalAccess() edit {
	return edit{
		row: rowGlobalAccess, name: "global access",
		apply: update(annotate("networking.gke.io/internal-load-balancer-allow-global-access", "true")),
		done: func(live snapshot) bool {
			return !slices.ContainsFunc(live.rules, func(r compute.ForwardingRule) bool { return !r.AllowGlobalAccess })
		},
	}
}

func shareBackend() edit {
	return edit{
		row: rowSharing, name: "backend sharing on", stops: true,
		apply: update(annotate("cloud.google.com/load-balancer-backend-share", "true")),
		done:  func(live snapshot) bool { return strings.HasPrefix(live.target.Name, "k8s-") },
	}
}

func standardTier() edit {
	return edit{
		row: rowMove, name: "another tier", stops: true, moves: true,
		apply: update(annotate("cloud.google.com/network-tier", "Standard")),
		done: func(live snapshot) bool {
			return len(live.rules) == 1 && live.rules[0].NetworkTier == "STANDARD"
		},
	}
}

func recreateByType() edit {
	retype := func(to v1.ServiceType) change { return func(s *v1.Service) { s.Spec.Type = to } }
	return edit{
		row: rowType, name: "ClusterIP and back", stops: true, moves: true,
		apply: func(ctx context.Context, s *subject) error {
			if err := s.update(ctx, retype(v1.ServiceTypeClusterIP)); err != nil {
				return err
			}
			if err := s.awaitNoResources(ctx); err != nil {
				return err
			}
			return s.update(ctx, retype(v1.ServiceTypeLoadBalancer))
		},
		done: admits(keptPort),
	}
}

// onUnsharedIP serves an internal Service on an IP that takes only one rule, as an adopted balancer's does.
func onUnsharedIP(ctx context.Context, c *controller, name string) (*subject, error) {
	address := compute.Address{
		Name: c.opts.Prefix + "-unshared", AddressType: schemeInternal, Subnetwork: c.site.subnetwork,
		NetworkTier: "PREMIUM",
	}
	err := c.cloud.write(ctx, http.MethodPost, c.site.regional("addresses"), address)
	if err == nil {
		address, err = get[compute.Address](ctx, c.cloud, c.site.regional("addresses/"+address.Name))
	}
	if err != nil {
		return nil, fmt.Errorf("reserve an internal IP: %w", err)
	}
	ip, err := netip.ParseAddr(address.Address)
	if err != nil {
		return nil, fmt.Errorf("reserve an internal IP: %w", err)
	}
	return c.serve(ctx, name, internal(), onIP(ip))
}

const neighbour = "neighbour"

func withNeighbour(ctx context.Context, c *controller, name string) (*subject, error) {
	s, err := c.serve(ctx, name, ports(tcp(keptPort), tcp(nextPort)))
	if err != nil {
		return nil, err
	}
	ip, err := s.awaitServed(ctx)
	if err == nil {
		_, err = c.serve(ctx, neighbour, ports(tcp(thirdPort)), onIP(ip))
	}
	return s, err
}

func swapPorts() edit {
	return edit{
		row: rowSwap, name: "ports swapped", stops: true,
		apply: func(ctx context.Context, s *subject) error {
			other := &subject{controller: s.controller, name: neighbour}
			if err := other.update(ctx, ports(tcp(nextPort))); err != nil {
				return err
			}
			if err := s.update(ctx, ports(tcp(keptPort), tcp(thirdPort))); err != nil {
				return err
			}
			_, err := other.awaitServed(ctx)
			return err
		},
		done: func(live snapshot) bool {
			return slices.ContainsFunc(live.rules, func(r compute.ForwardingRule) bool {
				return strings.HasPrefix(r.PortRange, strconv.Itoa(thirdPort))
			})
		},
	}
}
