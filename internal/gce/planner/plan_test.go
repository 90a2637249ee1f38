package planner

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// nodeSetOf has a node for each name. The prefix "lost-" marks one whose VM is not found.
func nodeSetOf(names ...string) NodeSet {
	var nodes []Node
	for _, name := range names {
		name, lost := strings.CutPrefix(name, "lost-")
		nodes = append(nodes, Node{
			Node: &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, VM: model.VMIn("r-a", name), Found: !lost,
			Tags: []string{"node"}, Subnetwork: testConfig().Subnetwork,
		})
	}
	return NewNodeSet(testConfig(), nodes)
}

func (in *Input) ask(t *testing.T, m manifest) {
	t.Helper()
	published := in.Spec.Published
	var err error
	in.Spec, err = Parse(in.Config, m.service(t))
	if err != nil {
		t.Fatal(err)
	}
	in.Spec.Published = published
}

// settle applies plans to the observed resources until one is empty, and returns the verb and kind of each write.
func (in *Input) settle(t *testing.T) (writes []string) {
	t.Helper()
	for round := range byte(5) {
		result, err := Plan(*in)
		if err != nil {
			t.Fatal(err)
		}
		if len(result.Steps) == 0 {
			in.Spec.Published = result.IP
			return writes
		}
		applied := map[loadbalancer.StepID]bool{}
		for n, step := range result.Steps {
			if step.Tentative ||
				slices.ContainsFunc(step.After, func(id loadbalancer.StepID) bool { return !applied[id] }) {
				continue
			}
			applied[loadbalancer.StepID(n)] = true
			if step.Verb != loadbalancer.Await {
				writes = append(writes, fmt.Sprint(step.Verb, " ", step.Kind))
				in.apply(step.Action, netip.AddrFrom4([4]byte{203, 0, 113, round + 1}))
			}
		}
	}
	t.Fatalf("the plans do not end: %v", writes)
	return nil
}

func (in *Input) apply(action model.Action, freeIP netip.Addr) {
	if address, ok := action.Resource.(model.Address); ok && !address.IP.IsValid() {
		address.IP = freeIP
		action.Resource = address
	}
	if action.Op == model.Delete {
		delete(in.Observed.Resources, action.Resource.Key())
	} else {
		in.Observed.Resources[action.Resource.Key()] = action.Resource
	}
}

func atRest(t *testing.T, m manifest) *Input {
	t.Helper()
	in := &Input{
		Config:   testConfig(),
		Nodes:    nodeSetOf("node-0", "node-1"),
		Observed: model.Observed{Resources: model.Resources{}},
	}
	in.ask(t, m)
	in.settle(t)
	return in
}

const (
	twoPorts = "ports: [{port: 80, protocol: TCP}, {port: 443, protocol: TCP}]"
	sticky   = "sessionAffinity: ClientIP"
)

func TestAnEditWritesOnlyWhatDiffers(t *testing.T) {
	const poolSwap = "create target pool, update forwarding rule, delete target pool"
	for name, c := range map[string]struct {
		before, after manifest
		want          string
	}{
		"nothing":           {manifest{}, manifest{}, ""},
		"sources":           {manifest{}, manifest{"", "loadBalancerSourceRanges: [10.0.0.0/8]"}, "update firewall"},
		"a port less":       {manifest{"", twoPorts}, manifest{}, "update firewall"},
		"a port more":       {manifest{}, manifest{"", twoPorts}, "create forwarding rule, update firewall"},
		"affinity":          {manifest{}, manifest{"", sticky}, poolSwap + ", " + poolSwap},
		"internal affinity": {manifest{internal, ""}, manifest{internal, sticky}, "update backend service"},
		"global access": {
			manifest{internal, ""},
			manifest{internal + ", networking.gke.io/internal-load-balancer-allow-global-access: 'true'", ""},
			"update forwarding rule",
		},
	} {
		in := atRest(t, c.before)
		ip := in.Spec.Published
		in.ask(t, c.after)
		if got := strings.Join(in.settle(t), ", "); got != c.want || in.Spec.Published != ip {
			t.Errorf("%s: %q, want %q; the IP went from %s to %s", name, got, c.want, ip, in.Spec.Published)
		}
	}
}

func TestWhichMembersAPoolEndsWith(t *testing.T) {
	for want, nodes := range map[string][]string{
		"[r-a/node-1 r-a/node-2]":            {"node-1", "node-2"},
		"[r-a/node-0 r-a/node-1 r-a/node-2]": {"lost-node-0", "node-1", "node-2", "lost-node-3"},
		"[r-a/node-0 r-a/node-1]":            nil,
	} {
		in := atRest(t, manifest{})
		in.Nodes = nodeSetOf(nodes...)
		in.settle(t)
		got := fmt.Sprint(model.MembersOf(in.Observed.Resources[in.Spec.Base.Key(model.KindTargetPool)]))
		if got != want {
			t.Errorf("%v gives %s, want %s", nodes, got, want)
		}
	}
}

func TestAMissingResourceComesBackOnTheSameIP(t *testing.T) {
	for _, m := range []manifest{
		{"", twoPorts},
		{internal, ""},
		{"", "externalTrafficPolicy: Local, healthCheckNodePort: 30000"},
	} {
		whole := atRest(t, m).Observed.Resources
		for key := range whole {
			in := atRest(t, m)
			ip := in.Spec.Published
			delete(in.Observed.Resources, key)
			want := whole.Keys()
			if key.Kind == model.KindAddress {
				// The rule holds the IP, as on a balancer of the upstream provider's, which is adopted without a write.
				want = in.Observed.Resources.Keys()
			}
			in.settle(t)
			if !slices.Equal(in.Observed.Resources.Keys(), want) || in.Spec.Published != ip {
				t.Errorf("%v without its %s ends with %v on %s",
					m, key.Kind, in.Observed.Resources.Keys(), in.Spec.Published)
			}
		}
	}
}

func TestADeletionLeavesNothingAndAPlanChangesNoInput(t *testing.T) {
	for _, m := range []manifest{{}, {internal, twoPorts}} {
		in := atRest(t, m)
		before := maps.Clone(in.Observed.Resources)
		in.Spec = Nothing(in.Config, m.service(t))
		if _, err := Plan(*in); err != nil || fmt.Sprint(in.Observed.Resources) != fmt.Sprint(before) {
			t.Errorf("planning changed what was observed: %v", err)
		}
		in.settle(t)
		if len(in.Observed.Resources) > 0 {
			t.Errorf("%v leaves %v", m, in.Observed.Resources.Keys())
		}
	}
}

func TestInterruptionsNeverRefusesAMove(t *testing.T) {
	for policy, want := range map[Interruptions]loadbalancer.Reason{
		Unavoidable: "", Never: loadbalancer.ReasonInterruptionRefused,
	} {
		in := atRest(t, manifest{})
		in.ask(t, manifest{
			"cloud.google.com/network-tier: Standard, holdfast-lb.io/interruptions: " + string(policy), "",
		})
		result, err := Plan(*in)
		if reasonOf(err) != want || !result.ChangesIP || len(result.Steps.Interruptions()) == 0 {
			t.Errorf("%s: the IP changes: %t, in the steps %v: %v", policy, result.ChangesIP, result.Steps, err)
		}
	}
}
