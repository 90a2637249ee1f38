package cloudapi_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func withClient(t *testing.T, opts cloudapi.Options, test func(*fake.Cloud, *cloudapi.Client)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.New(fake.Options{})
		defer cloud.Close()
		opts.HTTPClient = cloud.Client()
		client, err := cloudapi.New(t.Context(), opts)
		if err != nil {
			t.Fatal(err)
		}
		test(cloud, client)
	})
}

func read(ctx context.Context, t *testing.T, client *cloudapi.Client) {
	t.Helper()
	if _, err := client.Zones(ctx, "acme", "us-central1"); err != nil {
		t.Error(err)
	}
}

func TestARateLimitAdmitsABurstAndNoMoreInAnyMinute(t *testing.T) {
	const limit = 10
	opts := cloudapi.Options{Limits: cloudapi.Limits{ReadsPerMinute: limit}}
	withClient(t, opts, func(cloud *fake.Cloud, client *cloudapi.Client) {
		var reading sync.WaitGroup
		for n := range 5 * limit {
			reading.Go(func() {
				time.Sleep(time.Duration(n/limit) * 17 * time.Second)
				read(context.Background(), t, client)
			})
		}
		reading.Wait()
		calls := cloud.Calls()
		if !calls[limit-1].Time.Equal(calls[0].Time) {
			t.Errorf("the first %d calls were no burst", limit)
		}
		for n, call := range calls[limit:] {
			if gap := call.Time.Sub(calls[n].Time); gap < time.Minute {
				t.Fatalf("%d calls in %s", limit+1, gap)
			}
		}
	})
}

func TestBackgroundWorkLeavesRoomForAnEdit(t *testing.T) {
	opts := cloudapi.Options{Limits: cloudapi.Limits{ReadsPerMinute: 10}}
	withClient(t, opts, func(cloud *fake.Cloud, client *cloudapi.Client) {
		expectCalls := func(want int) {
			synctest.Wait()
			if got := len(cloud.Calls()); got != want {
				t.Errorf("%d calls, want %d", got, want)
			}
		}
		var reading sync.WaitGroup
		defer reading.Wait()
		for range 20 {
			reading.Go(func() { read(apicall.Background(context.Background(), make(chan struct{})), t, client) })
		}
		expectCalls(8)
		reading.Go(func() { read(context.Background(), t, client) })
		expectCalls(9)
		promote := make(chan struct{})
		reading.Go(func() { read(apicall.Background(context.Background(), promote), t, client) })
		expectCalls(9)
		close(promote)
		expectCalls(10)
	})
}

func TestEveryAttemptOfAWriteAsksFirst(t *testing.T) {
	stop, attempts := errors.New("no lease"), 0
	opts := cloudapi.Options{BeforeWrite: func() error {
		attempts++
		if attempts > 1 {
			return stop
		}
		return nil
	}}
	withClient(t, opts, func(cloud *fake.Cloud, client *cloudapi.Client) {
		cloud.Break(fake.Outage{Kind: fake.Write})
		insert := client.Compute.TargetPools.Insert("acme", "us-central1", &compute.TargetPool{Name: "web"})
		err := cloudapi.Write(context.Background(), client, insert)
		if !errors.Is(err, stop) || !errors.Is(err, cloudapi.ErrUnconfirmed) || len(cloud.Calls()) != 1 {
			t.Errorf("got %v after %d calls", err, len(cloud.Calls()))
		}
		read(context.Background(), t, client)
	})
}
