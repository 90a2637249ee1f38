package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/e2e/internal/gce"
	"github.com/holdfast-lb/holdfast/e2e/internal/manager"
	"github.com/holdfast-lb/holdfast/fake"
)

// upstreamState is a cluster as the upstream provider left it.
type upstreamState struct {
	ClusterID    string              `json:"clusterID"`
	Nodes        []*v1.Node          `json:"nodes"`
	Services     []*v1.Service       `json:"services"`
	Instances    []json.RawMessage   `json:"instances"`
	Cloud        []json.RawMessage   `json:"cloud"`
	GroupMembers map[string][]string `json:"instanceGroupMembers"`
}

func TestAdoptionFromUpstream(t *testing.T) {
	r := newRig(t, gce.Options{ServiceAccounts: true})
	upstream := r.loadUpstream(t)
	resources := r.Cloud.Inventory()

	r.start(t, fastDrift)
	must(t, r.controller.AwaitCount(bounded(t), manager.Ensured(), len(upstream.Services)))
	r.awaitDriftPass(t)

	// Upstream pins the shared probe firewall to one Service's IP.
	probeFirewall := "k8s-" + upstream.ClusterID + "-node-http-hc"
	if writes := r.writes(); len(writes) != 1 || path.Base(writes[0].Resource) != probeFirewall {
		t.Errorf("cloud writes: %v, want one, to %s", writes, probeFirewall)
	}
	if diff := cmp.Diff(resources, r.Cloud.Inventory()); diff != "" {
		t.Errorf("resource IDs (-before +after):\n%s", diff)
	}
	for _, service := range upstream.Services {
		got, want := r.awaitServed(t, service.Name).ip.String(), service.Status.LoadBalancer.Ingress[0].IP
		if got != want {
			t.Errorf("the IP of %s went from %s to %s", service.Name, want, got)
		}
	}

	for _, service := range upstream.Services {
		r.delete(t, service.Name)
	}
	for _, service := range upstream.Services {
		r.awaitGone(t, service.Name)
	}
	r.wantOnly(t, "addresses/users-own")
}

func (r *rig) loadUpstream(t *testing.T) upstreamState {
	t.Helper()
	text, err := os.ReadFile("../provider/gce/internal/services/testdata/upstream-state.json")
	must(t, err)
	var upstream upstreamState
	must(t, json.Unmarshal(text, &upstream))
	if len(upstream.Services) != 11 {
		t.Fatalf("the state has %d Services, want 11", len(upstream.Services))
	}
	must(t, r.Cloud.Load(upstream.cloud(t, r.restore(t, upstream))))
	return upstream
}

// restore creates the Kubernetes objects. The API server gives the Services new
// UIDs, so it returns what renames their cloud resources to match.
func (r *rig) restore(t *testing.T, upstream upstreamState) *strings.Replacer {
	t.Helper()
	core := r.Client.CoreV1()
	_, err := core.ConfigMaps(metav1.NamespaceSystem).Create(t.Context(), &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "ingress-uid"},
		Data:       map[string]string{"uid": upstream.ClusterID, "provider-uid": upstream.ClusterID},
	}, metav1.CreateOptions{})
	must(t, err)
	for _, node := range upstream.Nodes {
		_, err := core.Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		must(t, err)
	}
	var renames []string
	for _, saved := range upstream.Services {
		created, err := core.Services(saved.Namespace).Create(t.Context(), saved, metav1.CreateOptions{})
		must(t, err)
		created.Status = saved.Status
		_, err = core.Services(saved.Namespace).UpdateStatus(t.Context(), created, metav1.UpdateOptions{})
		must(t, err)
		renames = append(renames, base(saved), base(created))
	}
	return strings.NewReplacer(renames...)
}

// cloud sorts the resources into the fake's collections, which are named as in their links.
func (u upstreamState) cloud(t *testing.T, rename *strings.Replacer) fake.State {
	t.Helper()
	collections := map[string][]json.RawMessage{"instances": u.Instances}
	for _, resource := range u.Cloud {
		var named struct {
			SelfLink string `json:"selfLink"`
		}
		must(t, json.Unmarshal(resource, &named))
		collection := path.Base(path.Dir(named.SelfLink))
		collections[collection] = append(collections[collection], json.RawMessage(rename.Replace(string(resource))))
	}
	text, err := json.Marshal(collections)
	must(t, err)
	state, err := fake.ReadState(bytes.NewReader(text))
	must(t, err)
	state.GroupMembers = u.GroupMembers
	return state
}
