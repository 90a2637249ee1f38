package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

func onGroups() change { return annotate(gce.AnnotationBackend, gce.EndpointGroups) }

func usesGroups(live snapshot) bool {
	return slices.ContainsFunc(live.target.Backends, func(backend compute.Backend) bool {
		return strings.Contains(backend.Group, "/networkEndpointGroups/")
	})
}

func moveToGroups(row string, stops bool) edit {
	return edit{row: row, name: "to endpoint groups", stops: stops, apply: update(onGroups()), done: usesGroups}
}

func moveToClassic() edit {
	return edit{
		row: rowOtherBackend, name: "back to classic", stops: true,
		apply: update(annotate(gce.AnnotationBackend, gce.Classic)),
		done:  func(live snapshot) bool { return !usesGroups(live) },
	}
}

// movedToGroups serves a Service on a target pool, and moves it.
func movedToGroups(ctx context.Context, c *controller, name string) (*subject, error) {
	s, err := c.serve(ctx, name)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	_, err = s.carryOut(ctx, moveToGroups(rowToGroups, false))
	return s, err
}

// groupEdits are for a Service on endpoint groups of either scheme.
func groupEdits() []edit {
	settings := edit{
		row: rowGroupSettings, name: "draining and logging",
		apply: update(annotate("holdfast-lb.io/connection-draining", "5"), annotate("holdfast-lb.io/logging", "true")),
		done: func(live snapshot) bool {
			return live.target.ConnectionDraining.DrainingTimeoutSec == 5 && live.target.LogConfig.Enable
		},
	}
	return slices.Concat(
		[]edit{settings, affinityOn(), setPolicy(v1.ServiceExternalTrafficPolicyLocal), moveCheckPort()}, commonEdits())
}

// ipv6Edits probe the IPv4 address only, so this machine needs no IPv6.
func ipv6Edits() []edit {
	hasRule := func(live snapshot) bool {
		return slices.ContainsFunc(live.rules, func(r compute.ForwardingRule) bool {
			return r.IpVersion == ipv6Version
		})
	}
	return []edit{
		{row: rowFamily, name: "IPv6 added", apply: update(addIPv6), done: hasRule, whyNot: whyNoIPv6},
		{
			row: rowFamily, name: "IPv6 dropped", apply: update(dropIPv6), whyNot: whyNoIPv6,
			done: func(live snapshot) bool { return !hasRule(live) },
		},
	}
}

func addIPv6(s *v1.Service) {
	s.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack)
	s.Spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
}

func dropIPv6(s *v1.Service) {
	s.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicySingleStack)
	s.Spec.IPFamilies, s.Spec.ClusterIPs = s.Spec.IPFamilies[:1], s.Spec.ClusterIPs[:1]
}

func whyNoIPv6(ctx context.Context, s *subject) (string, error) {
	subnetwork, err := get[compute.Subnetwork](ctx, s.cloud, s.site.subnetwork)
	if err != nil {
		return "", fmt.Errorf("read the nodes' subnetwork: %w", err)
	}
	if subnetwork.Ipv6AccessType != schemeExternal {
		return "It needs " + schemeExternal + " IPv6 in the nodes' subnetwork", nil
	}
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "dual-stack"}, Spec: v1.ServiceSpec{Ports: []v1.ServicePort{tcp(keptPort)}},
	}
	addIPv6(service)
	_, err = s.services().Create(ctx, service, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsInvalid(err) {
		return "It needs a dual-stack cluster", nil
	}
	return "", err
}
