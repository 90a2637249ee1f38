package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
)

func TestDeletedClusterLeavesNothing(t *testing.T) {
	r := newRig(t, gce.Options{Nodes: 2})
	l := newLaptop(t, r)
	l.env = slices.DeleteFunc(l.env, func(entry string) bool { return strings.HasPrefix(entry, "KUBECONFIG=") })
	l.env = append(l.env, "KUBECONFIG="+t.TempDir())
	r.start(t)
	web := r.serve(t, "web")
	r.serve(t, "dns", ports(tcp(53), udp(53)), policy(v1.ServiceExternalTrafficPolicyLocal))
	r.serve(t, "inside", internal(), ports(tcp(53), udp(53)), policy(v1.ServiceExternalTrafficPolicyLocal))
	r.serve(t, "sharing", internal(), annotation("cloud.google.com/load-balancer-backend-share", "true"))
	r.controller.Kill()

	var found struct{ Clusters []struct{ ClusterID string } }
	must(t, json.Unmarshal([]byte(l.run(t, "", "orphans --list-clusters -o json", 0, "default/web")), &found))
	if len(found.Clusters) != 1 {
		t.Fatalf("found the clusters %v, want one", found.Clusters)
	}
	deletion := "orphans --delete --yes --cluster-id=" + found.Clusters[0].ClusterID
	l.readOnly(t, func() { l.run(t, "", deletion, 1, "nothing was deleted", "us-central1-a/node-0") })

	// A distribution's teardown removes the VMs, and what has upstream's names.
	for i := range 2 {
		r.Cloud.RemoveInstance(gce.NodeZone(i), gce.NodeName(i))
	}
	r.byHand(t)(r.Cloud.API.ForwardingRules.Delete(gce.Project, gce.Region, base(web.Service)).Do())
	r.byHand(t)(r.Cloud.API.TargetPools.Delete(gce.Project, gce.Region, base(web.Service)).Do())

	l.run(t, "", deletion, 0, "4 orphans", "deleted address "+base(web.Service), "deleted instance group")
	r.wantOnly(t)
}
