package queue

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/internal/apicall"
)

// inQueue runs a test on virtual time, and checks that the queue ends with its context.
func inQueue(t *testing.T, handle Handler[int], test func(context.Context, *Queue[int])) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
		q := New("", handle)
		var running sync.WaitGroup
		running.Go(func() { q.Run(ctx) })
		defer running.Wait()
		defer stop()
		test(ctx, q)
	})
}

func TestRoundsThatHangHoldUpNoOtherKey(t *testing.T) {
	const hanging = 2 * workers
	done := make(chan int, 2)
	handle := func(ctx context.Context, key int) error {
		if key >= hanging {
			done <- key
		} else {
			<-ctx.Done()
		}
		return nil
	}
	inQueue(t, handle, func(_ context.Context, q *Queue[int]) {
		for key := range hanging + 1 {
			q.Add(Background, key)
		}
		q.Add(Urgent, hanging+1)
		synctest.Wait()
		if len(done) != 1 || <-done != hanging+1 {
			t.Errorf("the urgent key did not go first")
		}
		time.Sleep(3 * workerPatience)
		if len(done) != 1 {
			t.Errorf("the last key still waits")
		}
	})
}

func TestALockExcludesRoundsAndPromotesTheOneUnderWay(t *testing.T) {
	var order []string
	handle := func(ctx context.Context, _ int) error {
		if promoted, background := apicall.IsBackground(ctx); background && len(order) == 0 {
			<-promoted
		}
		order = append(order, "round")
		return nil
	}
	inQueue(t, handle, func(ctx context.Context, q *Queue[int]) {
		q.Add(Background, 1)
		synctest.Wait()
		unlock, err := q.Lock(ctx, 1)
		if err != nil {
			t.Fatal(err)
		}
		q.Add(Background, 1)
		time.Sleep(time.Minute)
		order = append(order, "ensure")
		unlock()
		synctest.Wait()
		if want := []string{"round", "ensure", "round"}; !slices.Equal(order, want) || q.Busy(1) {
			t.Errorf("the order is %v, want %v", order, want)
		}
	})
}

func TestAFailedRoundComesBackWithAGrowingDelay(t *testing.T) {
	var began time.Time
	var at []time.Duration
	handle := func(context.Context, int) error {
		at = append(at, time.Since(began))
		if len(at) < 4 {
			return errors.New("not yet")
		}
		return nil
	}
	inQueue(t, handle, func(_ context.Context, q *Queue[int]) {
		began = time.Now()
		q.Add(Background, 1)
		time.Sleep(time.Hour)
		synctest.Wait()
		want := []time.Duration{0, time.Second, 3 * time.Second, 7 * time.Second}
		if !slices.Equal(at, want) || q.Retrying(1) {
			t.Errorf("rounds at %v, want %v", at, want)
		}
	})
}
