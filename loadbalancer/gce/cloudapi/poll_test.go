package cloudapi_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func TestABurstOfOperationsSharesLists(t *testing.T) {
	const readLimit, failing = 100, "pool-7"
	for name, test := range map[string]struct {
		// spent is how many reads precede the writes.
		spent, writes int
		latency       time.Duration
		denyLists     bool
		lists, waits  int
	}{
		"with reads to spare": {writes: 20, latency: 1200 * time.Millisecond, waits: 20},
		"past the read limit": {spent: 50, writes: 200, latency: 1200 * time.Millisecond, lists: 3},
		"too few":             {spent: 50, writes: 9, latency: 1200 * time.Millisecond, waits: 9},
		"long operations":     {spent: 50, writes: 16, latency: 50 * time.Second, lists: 16, waits: 16},
		"a role without lists": {
			spent: 50, writes: 20, latency: 1200 * time.Millisecond, denyLists: true, lists: 1, waits: 20,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fake.New(fake.Options{OperationLatency: test.latency})
				defer cloud.Close()
				client, err := cloudapi.New(t.Context(),
					cloudapi.Options{HTTPClient: cloud.Client(), Limits: cloudapi.Limits{ReadsPerMinute: readLimit}})
				if err != nil {
					t.Fatal(err)
				}
				cloud.Break(fake.Outage{
					Resource: "targetPools/" + failing, Kind: fake.Write,
					Fault: fake.Fault{Status: http.StatusForbidden, Reason: "quotaExceeded", InOperation: true},
				})
				if test.denyLists {
					cloud.Intercept(func(call fake.Call) *fake.Fault {
						if call.Method == "regionOperations.list" {
							return &fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"}
						}
						return nil
					})
				}
				for range test.spent {
					read(t.Context(), t, client)
				}

				began := time.Now()
				var writing sync.WaitGroup
				for n := range test.writes {
					writing.Go(func() {
						pool := &compute.TargetPool{Name: fmt.Sprint("pool-", n)}
						insert := client.Compute.TargetPools.Insert("acme", "us-central1", pool)
						err := cloudapi.Write(t.Context(), client, insert)
						if pool.Name == failing && cloudapi.ClassOf(err) != cloudapi.Quota ||
							pool.Name != failing && err != nil {
							t.Errorf("%s: %v", pool.Name, err)
						}
						if took := time.Since(began); took < test.latency || took > test.latency+time.Second/2 {
							t.Errorf("%s took %s", pool.Name, took)
						}
					})
				}
				writing.Wait()
				calls := map[string]int{}
				for _, call := range cloud.Calls() {
					calls[call.Method]++
				}
				lists, waits := calls["regionOperations.list"], calls["regionOperations.wait"]
				if lists != test.lists || waits != test.waits {
					t.Errorf("%d lists and %d waits, want %d and %d", lists, waits, test.lists, test.waits)
				}
			})
		})
	}
}
