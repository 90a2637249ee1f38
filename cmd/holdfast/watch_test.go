package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

func TestWatchPrintsOnlyChangesAndOutlastsAnOutage(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	synctest.Test(t, func(t *testing.T) {
		objects, _ := metalCluster(t)
		client, start := kubefake.NewClientset(objects...), time.Now()
		client.PrependReactor("list", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return time.Since(start) > 20*time.Second && time.Since(start) < 30*time.Second, nil, errors.New("down")
		})
		time.AfterFunc(11*time.Second, func() {
			if err := client.CoreV1().
				Services("default").
				Delete(t.Context(), "web", metav1.DeleteOptions{}); err != nil {
				t.Error(err)
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), 41*time.Second)
		defer cancel()
		var out bytes.Buffer
		if err := runInto(ctx, &out, client, "", "status", "--watch"); err != nil {
			t.Error(err)
		}
		// The tables are the first, that after the deletion, and that after the outage.
		for text, want := range map[string]int{
			"IN SYNC": 3, "default/web": 1, "list the Services: down": 1, "give --cloud-config": 1,
		} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is printed %d times, want %d:\n%s", text, got, want, &out)
			}
		}
	})
}

func TestWatchPacesItsCloudCallsAndEndsOnAFirstError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cli{out: newPrinter(io.Discard), errOut: newPrinter(io.Discard)}
		c.progress = newProgress(c.errOut)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute-time.Second)
		defer cancel()
		calls := 0
		err := c.watch(ctx, func(context.Context) error {
			for range 100 {
				calls++
				c.progress.count()
			}
			return nil
		})
		if err != nil || calls != 300 {
			t.Errorf("%d calls in a minute, want 300: %v", calls, err)
		}
		if err := c.watch(t.Context(), func(context.Context) error { return io.EOF }); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}
