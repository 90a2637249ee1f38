package cloudapi_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// A burst is writes that start at once, under a limit of 100 reads a minute.
type burst struct {
	// spent is how many reads precede the writes.
	spent, writes int
	background    bool
	latency       time.Duration
	listFault     *fake.Fault
	// late is how long after its operation a write may return.
	late         time.Duration
	lists, waits int
}

func TestABurstOfOperationsSharesLists(t *testing.T) {
	const usual, half = 1200 * time.Millisecond, time.Second / 2
	// The first nine operations of a burst have their own waits.
	for name, b := range map[string]burst{
		"with reads to spare": {writes: 30, latency: usual, waits: 30},
		"past the read limit": {spent: 50, writes: 200, latency: usual, late: half, lists: 3, waits: 9},
		"too few":             {spent: 50, writes: 9, latency: time.Second / 10, waits: 9},
		"long operations":     {spent: 50, writes: 25, latency: 50 * time.Second, lists: 16, waits: 25},
		"a role without lists": {
			spent: 50, writes: 30, latency: usual, lists: 1, waits: 30,
			listFault: &fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"},
		},
		"a throttled list": {
			spent: 50, writes: 30, latency: half, lists: 1, waits: 30,
			listFault: &fake.Fault{Status: http.StatusTooManyRequests, Reason: "rateLimitExceeded"},
		},
		"a list that hangs": {
			spent: 50, writes: 30, latency: usual, late: half, lists: 1, waits: 30,
			listFault: &fake.Fault{CallLatency: time.Minute},
		},
		"background work past its share": {
			spent: 80, writes: 40, background: true, latency: 30 * time.Second, late: time.Minute, waits: 40,
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, b.run) })
	}
}

func (b burst) run(t *testing.T) {
	cloud := fake.New(fake.Options{OperationLatency: b.latency})
	defer cloud.Close()
	client, err := cloudapi.New(t.Context(),
		cloudapi.Options{HTTPClient: cloud.Client(), Limits: cloudapi.Limits{ReadsPerMinute: 100}})
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	calls := map[string]int{}
	cloud.Intercept(func(call fake.Call) *fake.Fault {
		mu.Lock()
		defer mu.Unlock()
		calls[call.Method]++
		switch {
		case call.Method == "regionOperations.list":
			return b.listFault
		case call.Kind == fake.Write && isDoomed(call.Resource):
			return &fake.Fault{Status: http.StatusForbidden, Reason: "quotaExceeded", InOperation: true}
		default:
			return nil
		}
	})
	ctx := t.Context()
	if b.background {
		ctx = apicall.Background(ctx, make(chan struct{}))
	}
	for range b.spent {
		read(ctx, t, client)
	}

	var writing sync.WaitGroup
	for n := range b.writes {
		writing.Go(func() { b.write(ctx, t, client, fmt.Sprint("pool-", n)) })
	}
	time.Sleep(600 * time.Millisecond)
	began := time.Now()
	if read(t.Context(), t, client); time.Since(began) > 0 {
		t.Errorf("an edit's read has waited for %s", time.Since(began))
	}
	writing.Wait()
	mu.Lock()
	defer mu.Unlock()
	lists, waits := calls["regionOperations.list"], calls["regionOperations.wait"]
	if lists != b.lists || waits != b.waits {
		t.Errorf("%d lists and %d waits, want %d and %d", lists, waits, b.lists, b.waits)
	}
}

func isDoomed(pool string) bool { return strings.HasSuffix(pool, "7") }

func (b burst) write(ctx context.Context, t *testing.T, client *cloudapi.Client, name string) {
	began := time.Now()
	insert := client.Compute.TargetPools.Insert("acme", "us-central1", &compute.TargetPool{Name: name})
	err := cloudapi.Write(ctx, client, insert)
	if isDoomed(name) && cloudapi.ClassOf(err) != cloudapi.Quota || !isDoomed(name) && err != nil {
		t.Errorf("%s: %v", name, err)
	}
	if took := time.Since(began); took < b.latency || took > b.latency+b.late {
		t.Errorf("%s took %s", name, took)
	}
}
