// Package leader stops a process from writing once its lease may have run out.
//
// The framework exits when it fails to renew the lease. A process that was
// frozen only finds that out seconds after it wakes, when another has long led.
package leader

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/component-base/config"
)

// ErrNotLeading is a write that was not sent.
var ErrNotLeading = errors.New("this process has not renewed its lease in time, so it writes nothing")

// A Fence learns of renewals by watching the election's requests, since the
// framework has no other way to ask. It is safe for concurrent use.
type Fence struct {
	election *config.LeaderElectionConfiguration

	mu sync.Mutex
	// renewed is when the latest successful renewal was sent.
	renewed time.Time
}

// Install returns a Fence that watches the manager's election, and guards the
// clients that are made from its kubeconfig. Call it before the election begins.
func Install(manager *appconfig.CompletedConfig) *Fence {
	fence := &Fence{election: &manager.ComponentConfig.Generic.LeaderElection}
	manager.Kubeconfig.Wrap(fence.Wrap)
	return fence
}

// Check returns ErrNotLeading unless the lease was renewed within the renew
// deadline. A successor waits for the whole lease duration, which is longer.
func (f *Fence) Check() error {
	if age, ever := f.age(); f.election.LeaderElect && (!ever || age >= f.election.RenewDeadline.Duration) {
		return ErrNotLeading
	}
	return nil
}

func (f *Fence) age() (age time.Duration, ever bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The monotonic clock stands still while a VM is suspended, and the wall clock does not.
	return max(time.Since(f.renewed), time.Since(f.renewed.Round(0))), !f.renewed.IsZero()
}

// Wrap is for a rest.Config. Its transport records renewals, and refuses other
// writes to the API server whenever Check does.
func (f *Fence) Wrap(next http.RoundTripper) http.RoundTripper { return transport{f, next} }

type transport struct {
	fence *Fence
	next  http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	switch {
	case request.Method == http.MethodGet:
		return t.next.RoundTrip(request)
	case t.fence.renews(request):
		return t.renew(request)
	case t.fence.Check() != nil:
		return refuse(request)
	default:
		return t.next.RoundTrip(request)
	}
}

func (f *Fence) renews(request *http.Request) bool {
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + f.election.ResourceNamespace + "/leases"
	return request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, leases) ||
		request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, leases+"/"+f.election.ResourceName)
}

func (t transport) renew(request *http.Request) (*http.Response, error) {
	// Another process may have led in the meantime, so all that this one remembers
	// is out of date. Failing the renewal makes the framework exit.
	if age, ever := t.fence.age(); ever && age >= t.fence.election.LeaseDuration.Duration {
		return refuse(request)
	}
	sent := time.Now()
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		t.fence.mu.Lock()
		defer t.fence.mu.Unlock()
		t.fence.renewed = sent
	}
	return response, err
}

func refuse(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		_ = request.Body.Close() // A RoundTripper must, and the request has failed anyway.
	}
	return nil, ErrNotLeading
}
