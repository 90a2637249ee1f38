package fake_test

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	project = "acme"
	region  = "us-central1"
	zone    = "us-central1-a"

	projectURL = "https://www.googleapis.com/compute/v1/projects/acme/"
	regionURL  = projectURL + "regions/us-central1/"
	zoneURL    = projectURL + "zones/us-central1-a/"
	subnetURL  = regionURL + "subnetworks/default"

	probePort = 10256
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// harness is a Cloud with the VMs a, b and c, and the real client.
type harness struct {
	*compute.Service

	t     testing.TB
	cloud *fake.Cloud
}

func start(tb testing.TB, opts fake.Options) *harness {
	tb.Helper()
	cloud := fake.New(opts)
	tb.Cleanup(cloud.Close)
	service, err := compute.NewService(tb.Context(), option.WithHTTPClient(cloud.Client()))
	if err != nil {
		tb.Fatal(err)
	}
	for _, name := range []string{"a", "b", "c"} {
		cloud.AddInstance(zone, name, "node")
	}
	return &harness{Service: service, t: tb, cloud: cloud}
}

type call[T any] interface {
	Do(...googleapi.CallOption) (*T, error)
}

type write = call[compute.Operation]

func get[T any](h *harness, c call[T]) *T {
	h.t.Helper()
	v, err := c.Do()
	if err != nil {
		h.t.Fatal(err)
	}
	return v
}

// describe renders an HTTP error as "400 invalid: text".
func describe(err error) string {
	if e, ok := errors.AsType[*googleapi.Error](err); ok && len(e.Errors) > 0 {
		return fmt.Sprintf("%d %s: %s", e.Code, e.Errors[0].Reason, e.Message)
	}
	return fmt.Sprint(err)
}

func (h *harness) wait(op *compute.Operation) *compute.Operation {
	h.t.Helper()
	owner := strings.Split(op.SelfLink, "/")[6]
	switch {
	case op.Region != "":
		return get(h, h.RegionOperations.Wait(owner, path.Base(op.Region), op.Name))
	case op.Zone != "":
		return get(h, h.ZoneOperations.Wait(owner, path.Base(op.Zone), op.Name))
	}
	return get(h, h.GlobalOperations.Wait(owner, op.Name))
}

// outcome runs a write to its end. A failed operation reads "operation 400 CODE: text".
func (h *harness) outcome(w write) string {
	h.t.Helper()
	op, err := w.Do()
	if err != nil {
		return describe(err)
	}
	if op = h.wait(op); op.Error != nil {
		return fmt.Sprintf("operation %d %s: %s", op.HttpErrorStatusCode, op.Error.Errors[0].Code,
			op.Error.Errors[0].Message)
	}
	return op.Status
}

func (h *harness) do(writes ...write) {
	h.t.Helper()
	for i, w := range writes {
		if got := h.outcome(w); got != "DONE" {
			h.t.Fatalf("write %d: %s", i, got)
		}
	}
}

func (h *harness) refuse(w write, want string) {
	h.t.Helper()
	h.contains(h.outcome(w), want)
}

func (h *harness) contains(got, want string) {
	h.t.Helper()
	if !strings.Contains(got, want) {
		h.t.Errorf("got %q, want it to contain %q", got, want)
	}
}

func fails[T any](h *harness, c call[T], want string) {
	h.t.Helper()
	_, err := c.Do()
	h.contains(describe(err), want)
}

func equal[T any](h *harness, got, want T) {
	h.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		h.t.Errorf("mismatch (-want +got):\n%s", diff)
	}
}

func sorted(list []string) []string { return slices.Sorted(slices.Values(list)) }

func numbered(format string, n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(format, i+1)
	}
	return list
}

func vms(names ...string) []*compute.InstanceReference {
	var references []*compute.InstanceReference
	for _, name := range names {
		references = append(references, &compute.InstanceReference{Instance: zoneURL + "instances/" + name})
	}
	return references
}

func (h *harness) insertAddress(a *compute.Address) write {
	return h.Addresses.Insert(project, region, a)
}

func (h *harness) insertRule(r *compute.ForwardingRule) write {
	return h.ForwardingRules.Insert(project, region, r)
}

func (h *harness) insertPool(name string, members ...string) *compute.TargetPoolsInsertCall {
	pool := &compute.TargetPool{Name: name}
	for _, member := range members {
		pool.Instances = append(pool.Instances, "/zones/"+zone+"/instances/"+member)
	}
	return h.TargetPools.Insert(project, region, pool)
}

func (h *harness) addToPool(pool string, members ...string) write {
	return h.TargetPools.AddInstance(project, region, pool,
		&compute.TargetPoolsAddInstanceRequest{Instances: vms(members...)})
}

func (h *harness) removeFromPool(pool string, members ...string) write {
	return h.TargetPools.RemoveInstance(project, region, pool,
		&compute.TargetPoolsRemoveInstanceRequest{Instances: vms(members...)})
}

func (h *harness) addCheck(pool, check string) write {
	return h.TargetPools.AddHealthCheck(project, region, pool, &compute.TargetPoolsAddHealthCheckRequest{
		HealthChecks: []*compute.HealthCheckReference{{HealthCheck: "global/httpHealthChecks/" + check}},
	})
}

func (h *harness) addToGroup(group string, members ...string) write {
	return h.InstanceGroups.AddInstances(project, zone, group,
		&compute.InstanceGroupsAddInstancesRequest{Instances: vms(members...)})
}

func (h *harness) removeFromGroup(group string, members ...string) write {
	return h.InstanceGroups.RemoveInstances(project, zone, group,
		&compute.InstanceGroupsRemoveInstancesRequest{Instances: vms(members...)})
}

func (h *harness) setTarget(target string) write {
	return h.ForwardingRules.SetTarget(project, region, "web", &compute.TargetReference{Target: regionURL + target})
}

func (h *harness) rule(name string) *compute.ForwardingRule {
	h.t.Helper()
	return get(h, h.ForwardingRules.Get(project, region, name))
}

func (h *harness) patchService(patch *compute.BackendService) write {
	h.t.Helper()
	patch.Fingerprint = get(h, h.RegionBackendServices.Get(project, region, "ilb")).Fingerprint
	return h.RegionBackendServices.Patch(project, region, "ilb", patch)
}

func poolRule(name, ip, protocol, ports string) *compute.ForwardingRule {
	return &compute.ForwardingRule{
		Name:       name,
		IPAddress:  ip,
		IPProtocol: protocol,
		PortRange:  ports,
		Target:     "regions/us-central1/targetPools/web",
	}
}

func internalRule(name, ip string, ports ...string) *compute.ForwardingRule {
	return &compute.ForwardingRule{
		Name: name, IPAddress: ip, Ports: ports, LoadBalancingScheme: "INTERNAL",
		BackendService: regionURL + "backendServices/ilb", Subnetwork: subnetURL,
	}
}

func service(name, scheme string, groups ...string) *compute.BackendService {
	s := &compute.BackendService{
		Name:                name,
		LoadBalancingScheme: scheme,
		HealthChecks:        []string{"global/healthChecks/check"},
	}
	for _, group := range groups {
		s.Backends = append(s.Backends, &compute.Backend{Group: zoneURL + "instanceGroups/" + group})
	}
	return s
}

func allow(name, protocol string, ports ...string) *compute.Firewall {
	return &compute.Firewall{
		Name:       name,
		TargetTags: []string{"node"},
		Allowed:    []*compute.FirewallAllowed{{IPProtocol: protocol, Ports: ports}},
	}
}

// external builds the balancer "web" on TCP port 80 over a and b, and returns a flow to it.
func (h *harness) external() fake.Flow {
	h.t.Helper()
	h.do(
		h.HttpHealthChecks.Insert(project, &compute.HttpHealthCheck{Name: "check", Port: probePort}),
		h.insertPool("web", "a", "b"),
		h.addCheck("web", "check"),
		h.Firewalls.Insert(project, allow("web", "tcp", "80")),
		h.Firewalls.Insert(project, allow("web-probes", "tcp", "10256")),
		h.insertRule(poolRule("web", "", "", "80")),
	)
	return h.flowTo("web")
}

// internal builds the balancer "ilb" on TCP port 80 over a and b, and returns a flow to it.
func (h *harness) internal() fake.Flow {
	h.t.Helper()
	h.do(
		h.HealthChecks.Insert(
			project,
			&compute.HealthCheck{
				Name:            "check",
				Type:            "HTTP",
				HttpHealthCheck: &compute.HTTPHealthCheck{Port: probePort},
			},
		),
		h.InstanceGroups.Insert(project, zone, &compute.InstanceGroup{Name: "nodes"}),
		h.addToGroup("nodes", "a", "b"),
		h.RegionBackendServices.Insert(project, region, service("ilb", "INTERNAL", "nodes")),
		h.Firewalls.Insert(project, allow("ilb", "tcp", "80", "10256")),
		h.insertRule(internalRule("ilb", "", "80")),
	)
	return h.flowTo("ilb")
}

func (h *harness) flowTo(rule string) fake.Flow {
	h.t.Helper()
	return fake.Flow{
		Source:   netip.MustParseAddr("203.0.113.9"),
		IP:       netip.MustParseAddr(h.rule(rule).IPAddress),
		Protocol: "TCP",
		Port:     80,
	}
}

func (h *harness) reaches(flow fake.Flow, want ...string) {
	h.t.Helper()
	got, err := h.cloud.Route(flow)
	if err != nil || !slices.Equal(got, want) {
		h.t.Errorf("Route = %v, %v; want %v", got, err, want)
	}
}

func (h *harness) drops(flow fake.Flow, why string) {
	h.t.Helper()
	_, err := h.cloud.Route(flow)
	h.contains(fmt.Sprint(err), why)
}

func (h *harness) load(state fake.State) {
	h.t.Helper()
	if err := h.cloud.Load(state); err != nil {
		h.t.Fatal(err)
	}
}
