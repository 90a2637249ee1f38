// Package leader stops a process from writing once its lease may have run out,
// and hands the lease over when the process is told to end.
//
// The framework exits when it fails to renew the lease. A process that was
// frozen only finds that out seconds after it wakes, when another has long led.
package leader

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/component-base/config"
)

// These errors are writes that were not sent.
var (
	ErrNotLeading = errors.New("this process has not renewed its lease in time, so it writes nothing")
	ErrResigned   = errors.New("this process is about to exit, so it writes nothing")
)

// A Fence learns of renewals by watching the election's requests, since the
// framework has no other way to ask. It is safe for concurrent use.
type Fence struct {
	election *config.LeaderElectionConfiguration
	// unfenced is for releasing the lease, which is the one write after all others.
	unfenced *rest.Config
	// writes are the controllers' writes, and elections those of the lease.
	writes, elections inFlight

	mu sync.Mutex
	// renewed is when the latest successful renewal was sent.
	renewed time.Time
	// lostReply is when a write last ended without a reply.
	lostReply time.Time
	// claimed holds, by the name of a lease, the identity under which this process has tried to take it.
	claimed map[string]string
}

// Install returns a Fence that watches the manager's election, and guards the clients
// that are made from its kubeconfig or its ClientBuilder. Call it before the election begins.
func Install(manager *appconfig.CompletedConfig) *Fence {
	fence := newFence(&manager.ComponentConfig.Generic.LeaderElection, manager.Kubeconfig)
	manager.Kubeconfig.Wrap(fence.Wrap)
	if manager.ComponentConfig.KubeCloudShared.UseServiceAccountCredentials {
		manager.ClientBuilder = clientBuilder{manager.ClientBuilder, fence}
	}
	return fence
}

func newFence(election *config.LeaderElectionConfiguration, kubeconfig *rest.Config) *Fence {
	return &Fence{election: election, unfenced: rest.CopyConfig(kubeconfig), claimed: map[string]string{}}
}

// Check returns an error after Resign, and unless the lease was renewed within the
// renew deadline. A successor waits for the whole lease duration, which is longer.
func (f *Fence) Check() error {
	if f.writes.isClosed() {
		return ErrResigned
	}
	if age, ever := f.age(); f.election.LeaderElect && (!ever || age >= f.election.RenewDeadline.Duration) {
		return ErrNotLeading
	}
	return nil
}

// Guard sends a write of an http.Client's if Check allows it. Resign waits for send to return.
func (f *Fence) Guard(send func() error) error {
	return f.guard(func() (bool, error) {
		err := send()
		_, cut := errors.AsType[*url.Error](err)
		return cut || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded), err
	})
}

func (f *Fence) guard(send func() (replyLost bool, err error)) error {
	if err := f.Check(); err != nil {
		return err
	}
	return f.writes.run(func() error {
		lost, err := send()
		if lost {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.lostReply = time.Now()
		}
		return err
	})
}

func (f *Fence) age() (age time.Duration, ever bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The monotonic clock stands still while a VM is suspended, and the wall clock does not.
	return max(time.Since(f.renewed), time.Since(f.renewed.Round(0))), !f.renewed.IsZero()
}
