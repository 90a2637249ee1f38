package leader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

// Together these bound how long Resign takes.
const (
	replyPatience   = 2 * time.Second
	releasePatience = 2 * time.Second
)

// lateEffect is for how long a write whose reply was lost may still take effect. It is the default lease duration.
const lateEffect = 15 * time.Second

// Resign stops all writes for good, and then releases the lease, so that a successor need not wait for it to expire.
//
// A write without a reply could take effect after the successor has read the state. So if one
// stays unanswered, or has just lost its reply, the lease is left to expire. A cloud operation
// that has begun is not waited for, because the successor finds it.
func (f *Fence) Resign(ctx context.Context) error {
	f.writes.close()
	klog.FromContext(ctx).Info("Stopped writing")
	if !f.election.LeaderElect {
		return nil
	}
	replies, cancel := context.WithTimeout(ctx, replyPatience)
	defer cancel()
	if err := f.writes.drain(replies); err != nil {
		return fmt.Errorf("wait for the replies to writes: %w", err)
	}
	if f.justLostAReply() {
		return errors.New("a write has just lost its reply, and may yet take effect")
	}

	ctx, cancel = context.WithTimeout(ctx, releasePatience)
	defer cancel()
	if err := f.elections.drain(ctx); err != nil {
		return fmt.Errorf("wait for the last renewal: %w", err)
	}
	client, err := coordinationclient.NewForConfig(rest.AddUserAgent(f.unfenced, "leader-election"))
	if err != nil {
		return fmt.Errorf("create a client: %w", err)
	}
	var errs []error
	for name, identity := range f.claims() {
		if err := release(ctx, client.Leases(f.election.ResourceNamespace), name, identity); err != nil {
			errs = append(errs, fmt.Errorf("release the lease %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (f *Fence) justLostAReply() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.lostReply) < lateEffect
}

func (f *Fence) claims() map[string]string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.claimed)
}

// release leaves a lease without a holder, which any candidate takes at its next try. Another's lease is left alone.
func release(ctx context.Context, leases coordinationclient.LeaseInterface, name, identity string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != identity {
			return err
		}
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
		if _, err := leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Released the lease", "lease", klog.KObj(lease))
		return nil
	})
}
