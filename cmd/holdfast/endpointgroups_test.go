package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const onGroups = "holdfast-lb.io/backend: endpoint-groups"

func TestPlanFollowsTheIPFamilyPolicy(t *testing.T) {
	both := []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
	single, prefer, require := v1.IPFamilyPolicySingleStack, v1.IPFamilyPolicyPreferDualStack,
		v1.IPFamilyPolicyRequireDualStack
	p := newProject(t, fake.Options{})
	if err := p.EnableSubnetworkIPv6("default", "EXTERNAL"); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		live     v1.ServiceSpec
		policy   v1.IPFamilyPolicy
		wantIPv6 bool
	}{
		{v1.ServiceSpec{}, require, true},
		{v1.ServiceSpec{}, prefer, true},
		{v1.ServiceSpec{IPFamilyPolicy: &single, IPFamilies: both[:1]}, require, true},
		{v1.ServiceSpec{IPFamilyPolicy: &prefer, IPFamilies: both[:1]}, prefer, false},
		{v1.ServiceSpec{IPFamilyPolicy: &require, IPFamilies: both}, single, false},
	} {
		live := object[v1.Service](t,
			"metadata: {name: web, namespace: default, uid: 11111111-1111-1111-1111-111111111111}")
		live.Spec = c.live
		manifest := fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: web}, "+
			"spec: {type: LoadBalancer, ports: [{port: 80}], ipFamilyPolicy: %s}}", c.policy)
		output, err := runOn(t, append(slices.Clip(p.objects), live), manifest, "plan", p.config(t), "-f", "-")
		if err != nil || strings.Contains(output, "-v6") != c.wantIPv6 {
			t.Errorf("from %v to %s, the plan is: %s%v", c.live.IPFamilies, c.policy, output, err)
		}
	}
}

func TestDoctorKnowsEndpointGroups(t *testing.T) {
	const internal = ", networking.gke.io/load-balancer-type: Internal"
	unsafe := []string{"warning", "RollbackUnsafe"}
	withoutRights := func(p *patient) {
		p.notInRole = "endpointslices"
		p.DenyPermissions("acme", "compute.networkEndpointGroups.create", "compute.regionHealthChecks.create")
	}
	examine(t, map[string]doctorsCase{
		"classic balancers need no further right": {change: func(p *patient) {
			p.addService("web", "", "")
			withoutRights(p)
		}},
		"endpoint groups do": {
			change: func(p *patient) {
				p.addService("web", onGroups, "")
				withoutRights(p)
			},
			want: findings{
				"roles":       {"problem", "list endpointslices"},
				"permissions": {"problem", "networkEndpointGroups.create", "regionHealthChecks.create"},
				"services":    unsafe,
			},
		},
		"their quotas": {
			change: func(p *patient) {
				p.addService("web", onGroups, "")
				p.SetQuota(fake.QuotaEndpointGroups, 0)
				p.SetQuota(fake.QuotaExternalBackendServices, 0)
			},
			want: findings{
				"quotas":   {"problem", "NETWORK_ENDPOINT_GROUPS", "EXTERNAL_NETWORK_LB_BACKEND_SERVICES"},
				"services": unsafe,
			},
		},
		"another balancer's group does not matter to them": {
			change: func(p *patient) {
				p.addService("db", onGroups+internal, "")
				p.balance("zones/"+testZone, "regions/us-central1")
			},
			want: findings{"groups": {"warning", "endpoint-groups"}, "services": unsafe},
		},
		"no VM has IPv6": {
			change: func(p *patient) {
				if err := p.EnableSubnetworkIPv6("default", "EXTERNAL"); err != nil {
					p.t.Fatal(err)
				}
				p.addService("web", "", "ipFamilies: [IPv6]")
			},
			want: findings{"nodes": {"problem", "no IPv6 traffic would go to node node-0"}, "services": unsafe},
		},
	})
}
