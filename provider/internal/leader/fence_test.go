package leader

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-base/config"
)

// answering is an API server that takes a second, and gives one status.
type answering int

func (status answering) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	return &http.Response{StatusCode: int(status), Body: http.NoBody}, nil
}

func TestOnlyAFreshLeaseAllowsAWrite(t *testing.T) {
	const leases, service = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", "/api/v1/services/web"
	synctest.Test(t, func(t *testing.T) {
		fence := &Fence{election: &config.LeaderElectionConfiguration{
			LeaderElect: true, ResourceNamespace: "kube-system", ResourceName: "ours",
			LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
			RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
		}}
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
			{"a write", 7 * time.Second, http.MethodPatch, service, http.StatusOK, true, true},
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
			request, err := http.NewRequestWithContext(t.Context(), step.method, step.path, nil)
			if err != nil {
				t.Fatal(err)
			}
			response, err := fence.Wrap(step.status).RoundTrip(request)
			if err == nil {
				response.Body.Close()
			}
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
