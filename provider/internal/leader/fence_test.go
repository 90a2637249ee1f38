package leader

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/config"
)

const leases, service = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "/api/v1/services/web"

func election() *config.LeaderElectionConfiguration {
	return &config.LeaderElectionConfiguration{
		LeaderElect: true, ResourceNamespace: "kube-system", ResourceName: "ours",
		LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
		RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
	}
}

func leaseHeldBy(name, holder string) io.Reader {
	encoded, _ := json.Marshal(coordinationv1.Lease{ // It has no field that could fail.
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder},
	})
	return bytes.NewReader(encoded)
}

// send makes a request through the fence. Its body claims the lease that the path ends in, or else ours.
func send(ctx context.Context, fence *Fence, server http.RoundTripper, method, target string) error {
	name := "ours"
	if path.Dir(target) == leases {
		name = path.Base(target)
	}
	request, err := http.NewRequestWithContext(ctx, method, target, leaseHeldBy(name, "us"))
	if err != nil {
		return err
	}
	response, err := fence.Wrap(server).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// answering is an API server that takes a second, and gives one status.
type answering int

func (status answering) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	return &http.Response{StatusCode: int(status), Body: http.NoBody}, nil
}

func TestOnlyAFreshLeaseAllowsAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fence := newFence(election(), &rest.Config{})
		for _, step := range []struct {
			name         string
			pause        time.Duration
			method, path string
			status       answering
			sent, leads  bool
		}{
			{"a read before the election", 0, http.MethodGet, service, http.StatusOK, true, false},
			{"a write before it", 0, http.MethodPatch, service, http.StatusOK, false, false},
			{"a lost election", 0, http.MethodPost, leases, http.StatusConflict, true, false},
			{"another lease", 0, http.MethodPut, leases + "/other", http.StatusOK, false, false},
			{"a won election", 0, http.MethodPut, leases + "/ours", http.StatusOK, true, true},
			{"the lease of a migration", 0, http.MethodPut, leases + "/other", http.StatusOK, true, true},
			{"a write", 6 * time.Second, http.MethodPatch, service, http.StatusOK, true, true},
			{
				"a write 10 s after the renewal was sent", time.Second, http.MethodPatch, service, http.StatusOK, false,
				false,
			},
			{"a late renewal", 0, http.MethodPut, leases + "/ours", http.StatusOK, true, true},
			{
				"a renewal of an expired lease", 15 * time.Second, http.MethodPut, leases + "/ours", http.StatusOK,
				false, false,
			},
		} {
			time.Sleep(step.pause)
			err := send(t.Context(), fence, step.status, step.method, step.path)
			if errors.Is(err, ErrNotLeading) == step.sent || (fence.Check() == nil) != step.leads {
				t.Errorf("%s: got %v, and then %v", step.name, err, fence.Check())
			}
		}
		fence.election.LeaderElect = false
		if err := fence.Check(); err != nil {
			t.Errorf("without an election: %v", err)
		}
	})
}
