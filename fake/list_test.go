package fake_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func (h *harness) poolNames(list *compute.TargetPoolsListCall) string {
	h.t.Helper()
	var pages []string
	err := list.Pages(h.t.Context(), func(page *compute.TargetPoolList) error {
		var names []string
		for _, pool := range page.Items {
			names = append(names, pool.Name)
		}
		pages = append(pages, strings.Join(names, " "))
		return nil
	})
	if err != nil {
		return describe(err)
	}
	return strings.Join(pages, " | ")
}

func TestPaging(t *testing.T) {
	inBubble(t, fake.Options{PageSize: 2, OperationLatency: time.Second}, func(h *harness) {
		h.do(h.insertPool("b"), h.insertPool("c"), h.insertPool("a"))
		list := func() *compute.TargetPoolsListCall { return h.TargetPools.List(project, region) }
		equal(h, h.poolNames(list()), "a b | c")
		equal(h, h.poolNames(list().MaxResults(1)), "a | b | c")
		equal(h, h.poolNames(list().OrderBy("creationTimestamp desc")), "a c | b")
		equal(h, h.poolNames(list().Fields("items(name)")), "a b")
		equal(h, h.poolNames(list().Fields("items/name", "nextPageToken")), "a b | c")
		fails(h, list().MaxResults(501), "maxResults")
		fails(h, list().PageToken("nonsense"), "pageToken")
		fails(h, list().OrderBy("creationTimestamp desc").Filter("name eq a"), "400 invalid")
	})
}

func TestFilters(t *testing.T) {
	h := start(t, fake.Options{})
	h.load(fake.State{TargetPools: []*compute.TargetPool{
		{SelfLink: regionURL + "targetPools/k8s-a", Id: 9, Description: "one two"},
		{SelfLink: regionURL + "targetPools/k8s-b", Id: 10, Instances: []string{"x", "y"}},
		{SelfLink: regionURL + "targetPools/other", Id: 11},
	}})
	for filter, want := range map[string]string{
		`name eq k8s`:         "",
		`name eq k8s-.*`:      "k8s-a k8s-b",
		`name ne "k8s-(a|b)"`: "other",
		`(name eq k8s-(a|b)) (description eq 'one two')`: "k8s-a",
		`name = "k8s-*" AND id > 9`:                      "k8s-b",
		`(name = other) OR (id <= 9)`:                    "k8s-a other",
		`name != other id = 9 OR id = 11`:                "k8s-a",
		`description:*`:                                  "k8s-a",
		`instances:y`:                                    "k8s-b",
	} {
		if got := h.poolNames(h.TargetPools.List(project, region).Filter(filter)); got != want {
			t.Errorf("%s: got %q, want %q", filter, got, want)
		}
	}
	for _, filter := range []string{
		`name`, `colour = red`, `(name eq a) (id = 1)`, `(id = 1) (name eq a)`, `(id = 1`, `id = 1)`, `name eq [`,
	} {
		fails(h, h.TargetPools.List(project, region).Filter(filter), "Invalid list filter expression.")
	}
}

func TestFields(t *testing.T) {
	h := start(t, fake.Options{})
	vm := get(h, h.Instances.Get(project, zone, "a").Fields("name,tags/items,networkInterfaces(name)"))
	vm.ServerResponse = compute.Instance{}.ServerResponse
	equal(
		h,
		vm,
		&compute.Instance{
			Name:              "a",
			Tags:              &compute.Tags{Items: []string{"node"}},
			NetworkInterfaces: []*compute.NetworkInterface{{Name: "nic0"}},
		},
	)
	fails(h, h.Instances.Get(project, zone, "a").Fields("colour"), "400 invalidParameter")
	fails(h, h.Instances.List(project, zone).Fields("items(name"), "400 invalidParameter")
	h.refuse(h.insertPool("web").Fields("colour"), "400 invalidParameter")
	h.cloud.Settle()
	equal(h, h.cloud.Dump().TargetPools, nil)
}

func TestAggregatedList(t *testing.T) {
	h := start(t, fake.Options{})
	list := h.Instances.AggregatedList(project).Fields("items/*/instances(name),items/*/warning,unreachables")
	got := get(h, list)
	equal(h, got.Items["zones/"+zone].Instances, []*compute.Instance{{Name: "a"}, {Name: "b"}, {Name: "c"}})
	equal(h, got.Items["zones/us-central1-b"].Warning.Code, "NO_RESULTS_ON_PAGE")

	h.cloud.Intercept(func(fake.Call) *fake.Fault { return &fake.Fault{Partial: true} })
	got = get(h, list)
	equal(h, got.Items["zones/"+zone].Instances, nil)
	equal(h, got.Items["zones/"+zone].Warning.Code, "UNREACHABLE")
	equal(h, len(got.Unreachables), 1)
}

// startLarge holds 1,000 pools of 1,000 members, and 10,000 firewalls.
func startLarge(b *testing.B) *harness {
	b.Helper()
	h := start(b, fake.Options{ProbeDelay: time.Second})
	var state fake.State
	members := numbered(zoneURL+"instances/node-%d", 1000)
	for _, link := range numbered(regionURL+"targetPools/p%d", 1000) {
		state.TargetPools = append(state.TargetPools, &compute.TargetPool{SelfLink: link, Instances: members})
	}
	for _, link := range numbered(projectURL+"global/firewalls/f%d", 10000) {
		f := allow("", "tcp", "22")
		f.SelfLink = link
		state.Firewalls = append(state.Firewalls, f)
	}
	h.load(state)
	return h
}

func BenchmarkListPageOfLargePools(b *testing.B) {
	h := startLarge(b)
	for b.Loop() {
		const pools = "/compute/v1/projects/acme/regions/us-central1/targetPools"
		if status := h.raw(http.MethodGet, pools, "", io.Discard); status != http.StatusOK {
			b.Fatalf("status %d", status)
		}
	}
}

func BenchmarkHundredConcurrentWrites(b *testing.B) {
	h := startLarge(b)
	for b.Loop() {
		var writers sync.WaitGroup
		for _, pool := range numbered("p%d", 100) {
			writers.Go(func() { equal(h, h.outcome(h.addToPool(pool, "a")), "DONE") })
		}
		writers.Wait()
	}
}
