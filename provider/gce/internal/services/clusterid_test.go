package services

import (
	"regexp"
	"testing"

	v1 "k8s.io/api/core/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
)

func TestClusterIDIsMadeOnce(t *testing.T) {
	b := &Balancers{client: kubefake.NewClientset(), cluster: &cluster{services: cache.NewIndexer(nil, nil)}}
	first, err := b.clusterID(t.Context())
	if err != nil || !regexp.MustCompile(`^[0-9a-f]{16}$`).MatchString(first) {
		t.Fatalf("got %q, %v", first, err)
	}
	if second, err := b.clusterID(t.Context()); second != first {
		t.Errorf("got %q after %q: %v", second, first, err)
	}
}

func TestClusterIDKeys(t *testing.T) {
	for _, c := range []struct {
		data map[string]string
		want string
	}{
		{map[string]string{keyUID: "a"}, "a"},
		{map[string]string{keyUID: "a", keyProviderID: "b"}, "b"},
		{map[string]string{keyProviderID: "b"}, ""},
		{map[string]string{keyUID: "not a name"}, ""},
	} {
		if got, err := clusterIDIn(&v1.ConfigMap{Data: c.data}); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%v: got %q, %v", c.data, got, err)
		}
	}
}
