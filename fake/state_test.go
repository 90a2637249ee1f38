package fake_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"cloud.google.com/go/compute/metadata"
	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

// raw sends a request without the generated client, and returns the status.
func (h *harness) raw(method, path, body string, reply io.Writer) int {
	h.t.Helper()
	request, err := http.NewRequestWithContext(h.t.Context(), method, "http://127.0.0.1"+path, strings.NewReader(body))
	if err != nil {
		h.t.Fatal(err)
	}
	response, err := h.cloud.Client().Do(request)
	if err != nil {
		h.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.Copy(reply, response.Body); err != nil {
		h.t.Fatal(err)
	}
	return response.StatusCode
}

func TestDumpAndLoadOverHTTP(t *testing.T) {
	from, to := start(t, fake.Options{}), start(t, fake.Options{Seed: 1})
	flows := []fake.Flow{from.external(), from.internal()}
	from.do(from.insertAddress(&compute.Address{Name: "vip", Address: flows[0].IP.String(), Description: "\"é\"\n"}))
	var dump, calls strings.Builder
	equal(from, from.raw(http.MethodGet, "/fake/dump", "", &dump), http.StatusOK)
	equal(to, to.raw(http.MethodPost, "/fake/load", dump.String(), io.Discard), http.StatusNoContent)
	equal(to, to.cloud.Dump(), from.cloud.Dump())
	for _, flow := range flows {
		to.reaches(flow, "a", "b")
	}
	equal(to, to.raw(http.MethodPost, "/fake/load", "{", io.Discard), http.StatusBadRequest)

	from.raw(http.MethodGet, "/fake/calls", "", &calls)
	var log []fake.Call
	if err := json.Unmarshal([]byte(calls.String()), &log); err != nil {
		t.Fatal(err)
	}
	equal(from, log, from.cloud.Calls())
}

func TestDumpAndLoadCopy(t *testing.T) {
	h := start(t, fake.Options{})
	state := h.cloud.Dump()
	state.Instances[0].NetworkInterfaces[0].AliasIpRanges = []*compute.AliasIpRange{{IpCidrRange: "10.1.0.0/24"}}
	equal(h, h.cloud.Dump().Instances[0].NetworkInterfaces[0].AliasIpRanges, nil)
	h.load(state)
	state.Instances[0].NetworkInterfaces[0].AliasIpRanges[0].IpCidrRange = "changed"
	equal(h, get(h, h.Instances.Get(project, zone, "a")).NetworkInterfaces[0].AliasIpRanges[0].IpCidrRange,
		"10.1.0.0/24")
}

func TestFailedLoadChangesNothing(t *testing.T) {
	h := start(t, fake.Options{})
	before := h.cloud.Dump()
	err := h.cloud.Load(fake.State{
		TargetPools:  []*compute.TargetPool{{SelfLink: regionURL + "targetPools/web"}},
		GroupMembers: map[string][]string{"projects/acme/zones/us-central1-a/instanceGroups/gone": nil},
	})
	h.contains(fmt.Sprint(err), "no instance group")
	equal(h, h.cloud.Dump(), before)
}

func TestMalformedRequests(t *testing.T) {
	h := start(t, fake.Options{})
	equal(h, h.raw(http.MethodPost, "/compute/v1/projects/acme/global/firewalls", "{", io.Discard),
		http.StatusBadRequest)
	equal(h, h.raw(http.MethodGet, "/compute/v1/projects/acme/global/urlMaps", "", io.Discard), http.StatusNotFound)
	equal(h, h.raw(http.MethodGet, "/computeMetadata/v1/instance/zone", "", io.Discard), http.StatusForbidden)
}

func TestMetadata(t *testing.T) {
	h := start(t, fake.Options{})
	server := httptest.NewServer(h.cloud)
	defer server.Close()
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	client := metadata.NewClient(server.Client())
	for path, want := range map[string]string{
		"project/project-id":                      "acme",
		"project/numeric-project-id":              "123456789012",
		"instance/zone":                           "projects/123456789012/zones/us-central1-a",
		"instance/network-interfaces/0/network":   "projects/123456789012/networks/default",
		"instance/service-accounts/default/token": `"access_token"`,
	} {
		got, err := client.GetWithContext(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		h.contains(got, want)
	}
}
