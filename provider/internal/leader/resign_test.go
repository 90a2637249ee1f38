package leader

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/controller-manager/pkg/clientbuilder"

	"github.com/holdfast-lb/holdfast/fake"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// leaseServer is an API server that stores the holders of leases.
type leaseServer struct {
	mu      sync.Mutex
	holders map[string]string
	// latency delays each request, and loseReplies fails it after it has taken effect.
	latency     time.Duration
	loseReplies bool
}

func (s *leaseServer) RoundTrip(request *http.Request) (*http.Response, error) {
	select {
	case <-time.After(s.latency):
	case <-request.Context().Done():
		return nil, request.Context().Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name := path.Base(request.URL.Path)
	if request.Method == http.MethodPut {
		var lease coordinationv1.Lease
		if err := json.NewDecoder(request.Body).Decode(&lease); err != nil {
			return nil, err
		}
		s.holders[name] = *lease.Spec.HolderIdentity
	}
	if s.loseReplies {
		return nil, io.ErrClosedPipe
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(leaseHeldBy(name, s.holders[name])),
	}, nil
}

func (s *leaseServer) holder(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holders[name]
}

func (s *leaseServer) kubeconfig() *rest.Config {
	return &rest.Config{
		Host: "http://127.0.0.1", Transport: s, ContentConfig: rest.ContentConfig{ContentType: "application/json"},
	}
}

// asLeader runs a test on virtual time, with a fence whose process has just taken the lease.
func asLeader(t *testing.T, test func(*testing.T, *Fence, *leaseServer)) {
	synctest.Test(t, func(t *testing.T) {
		server := &leaseServer{holders: map[string]string{}}
		fence := newFence(election(), server.kubeconfig())
		if err := send(t.Context(), fence, server, http.MethodPut, leases+"/ours"); err != nil {
			t.Fatal(err)
		}
		test(t, fence, server)
	})
}

func TestTheLeaseIsReleasedAfterTheLastReply(t *testing.T) {
	asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
		reply, resigned := make(chan error), make(chan error)
		go func() { _ = fence.Guard(func() error { return <-reply }) }()
		synctest.Wait()
		go func() { resigned <- fence.Resign(t.Context()) }()
		time.Sleep(replyPatience / 2)

		if err := send(t.Context(), fence, server, http.MethodPatch, service); !errors.Is(err, ErrResigned) {
			t.Errorf("a further write: %v", err)
		}
		if err := send(t.Context(), fence, server, http.MethodPut, leases+"/ours"); err != nil {
			t.Errorf("a renewal while a write is in flight: %v", err)
		}
		if server.holder("ours") != "us" {
			t.Error("the lease was released while a write was in flight")
		}
		reply <- nil
		if err := <-resigned; err != nil || server.holder("ours") != "" {
			t.Errorf("%q holds the lease: %v", server.holder("ours"), err)
		}
		if err := send(t.Context(), fence, server, http.MethodPut, leases+"/ours"); !errors.Is(err, ErrResigned) {
			t.Errorf("taking the lease again: %v", err)
		}
	})
}

func TestAnUnansweredWriteLeavesTheLeaseToExpire(t *testing.T) {
	asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
		go func() { _ = send(t.Context(), fence, &leaseServer{latency: time.Hour}, http.MethodPatch, service) }()
		synctest.Wait()
		if err := fence.Resign(t.Context()); err == nil || server.holder("ours") != "us" {
			t.Errorf("%q holds the lease: %v", server.holder("ours"), err)
		}
	})
}

func TestOnlyAReplyThatWasJustLostLeavesTheLeaseToExpire(t *testing.T) {
	toCluster := func(ctx context.Context, fence *Fence) error {
		return send(ctx, fence, &leaseServer{loseReplies: true}, http.MethodPatch, service)
	}
	toCloud := func(fault fake.Fault) func(context.Context, *Fence) error {
		return func(ctx context.Context, fence *Fence) error {
			cloud := fake.New(fake.Options{})
			defer cloud.Close()
			cloud.Break(fake.Outage{Fault: fault, For: time.Millisecond})
			api, err := cloudapi.New(ctx, cloudapi.Options{HTTPClient: cloud.Client(), GuardWrite: fence.Guard})
			if err != nil {
				t.Error(err)
			}
			return cloudapi.Write(ctx, api, api.Compute.Firewalls.Delete("acme", "absent"))
		}
	}
	for name, tc := range map[string]struct {
		write func(context.Context, *Fence) error
		pause time.Duration
		want  string
	}{
		"from the cluster": {write: toCluster, want: "us"},
		"from the cloud":   {write: toCloud(fake.Fault{LoseReply: true}), want: "us"},
		"long ago":         {write: toCluster, pause: lateEffect},
		"a refusal":        {write: toCloud(fake.Fault{Status: http.StatusForbidden})},
	} {
		asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
			if err := tc.write(t.Context(), fence); err == nil {
				t.Errorf("%s: the write succeeded", name)
			}
			time.Sleep(tc.pause)
			if err := fence.Resign(t.Context()); server.holder("ours") != tc.want {
				t.Errorf("%s: %q holds the lease, want %q: %v", name, server.holder("ours"), tc.want, err)
			}
		})
	}
}

func TestARenewalInFlightDoesNotUndoTheRelease(t *testing.T) {
	asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
		slow := &leaseServer{holders: server.holders, latency: time.Second}
		go func() { _ = send(t.Context(), fence, slow, http.MethodPut, leases+"/ours") }()
		synctest.Wait()
		err := fence.Resign(t.Context())
		time.Sleep(time.Minute)
		if err != nil || slow.holder("ours") != "" {
			t.Errorf("%q holds the lease: %v", slow.holder("ours"), err)
		}
	})
}

func TestOnlyOurLeasesAreReleased(t *testing.T) {
	asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
		// This one is taken without the process learning of it.
		server.loseReplies = true
		if err := send(t.Context(), fence, server, http.MethodPut, leases+"/migration"); err == nil {
			t.Fatal("the reply was not lost")
		}
		server.loseReplies, server.holders["ours"] = false, "successor"
		err := fence.Resign(t.Context())
		if err != nil || server.holder("ours") != "successor" || server.holder("migration") != "" {
			t.Errorf("the holders are %v: %v", server.holders, err)
		}
	})
}

func TestASilentAPIServerDoesNotHoldUpTheExit(t *testing.T) {
	asLeader(t, func(t *testing.T, fence *Fence, server *leaseServer) {
		server.latency = time.Hour
		began := time.Now()
		if err := fence.Resign(t.Context()); err == nil || time.Since(began) > releasePatience {
			t.Errorf("got %v after %v of virtual time", err, time.Since(began))
		}
		// A standby has nothing to ask it.
		if err := newFence(election(), server.kubeconfig()).Resign(t.Context()); err != nil {
			t.Errorf("a standby: %v", err)
		}
	})
}

func TestEveryControllersClientIsFenced(t *testing.T) {
	for _, ownAccounts := range []bool{false, true} {
		server := &leaseServer{}
		manager := &appconfig.Config{Kubeconfig: server.kubeconfig()}
		manager.ComponentConfig.Generic.LeaderElection = *election()
		manager.ComponentConfig.KubeCloudShared.UseServiceAccountCredentials = ownAccounts
		manager.ClientBuilder = clientbuilder.SimpleControllerClientBuilder{ClientConfig: manager.Kubeconfig}
		if ownAccounts {
			// The framework's builder starts from a copy, too.
			manager.ClientBuilder = clientbuilder.SimpleControllerClientBuilder{ClientConfig: server.kubeconfig()}
		}
		completed := manager.Complete()
		Install(completed)
		nodes := completed.ClientBuilder.ClientOrDie("node-controller").CoreV1().Nodes()
		if err := nodes.Delete(t.Context(), "vm", metav1.DeleteOptions{}); !errors.Is(err, ErrNotLeading) {
			t.Errorf("with --use-service-account-credentials=%t: %v", ownAccounts, err)
		}
	}
}
