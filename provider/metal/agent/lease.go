package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apply "k8s.io/client-go/applyconfigurations/coordination/v1"
	applymeta "k8s.io/client-go/applyconfigurations/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/holdfast-lb/holdfast/internal/sleep"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	// publishPoll is short, because other directors decide on handovers by the Lease.
	publishPoll = 250 * time.Millisecond
	// slowPublish paces retries, and the connection counts of drains, which change all the time.
	slowPublish = 2 * time.Second
	// firstPublish is how long an agent without any VRRP instance waits before it publishes its Lease.
	firstPublish  = 10 * time.Second
	renewInterval = 20 * time.Second
	leaseSeconds  = 60
	// maxPublished keeps a vast drain within what an annotation holds.
	maxPublished = 200
)

func leaseName(node string) string { return "holdfast-director-" + node }

// publish keeps the node's status in a Lease, for the controller, the other
// directors and `holdfast status`. A failure to publish never moves a VIP.
func (w *clusterWatch) publish(ctx context.Context, leases coordination.LeaseInterface) {
	var published record.Director
	var renewed time.Time
	start := time.Now()
	for delay := publishPoll; sleep.For(ctx, delay); {
		delay = publishPoll
		status, _ := w.status.snapshot()
		// Just after a restart the instances have not been observed yet. Do not publish that as "no VIPs".
		if len(status.Instances) == 0 && time.Since(start) < firstPublish {
			continue
		}
		status.Draining = status.Draining[:min(len(status.Draining), maxPublished)]
		status.Problems = status.Problems[:min(len(status.Problems), maxPublished)]
		compared := status
		if time.Since(renewed) < slowPublish {
			compared.Draining = published.Draining
		}
		if reflect.DeepEqual(compared, published) && time.Since(renewed) < renewInterval {
			continue
		}
		err := w.applyLease(ctx, leases, status)
		if err == nil {
			published, renewed = status, time.Now()
		} else {
			delay, err = slowPublish, fmt.Errorf("publish this node's status: %w", err)
		}
		if ctx.Err() == nil {
			w.status.setWarning(componentLease, err)
		}
	}
}

func (w *clusterWatch) applyLease(
	ctx context.Context, leases coordination.LeaseInterface, status record.Director,
) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	lease := apply.Lease(leaseName(status.Node), "").
		WithLabels(map[string]string{record.DirectorLabel: "true"}).
		WithAnnotations(map[string]string{record.DirectorAnnotation: string(text)}).
		WithSpec(apply.LeaseSpec().WithHolderIdentity(status.Node).WithLeaseDurationSeconds(leaseSeconds).
			WithRenewTime(metav1.NowMicro()))
	// An uninstall takes the agent's rights away before it could delete the Lease, so the garbage collector does.
	if owner := w.current().daemonSet; owner != nil && owner.Namespace == w.opts.LeaseNamespace {
		lease.WithOwnerReferences(applymeta.OwnerReference().WithAPIVersion("apps/v1").WithKind("DaemonSet").
			WithName(owner.Name).WithUID(owner.UID))
	}
	ctx, cancel := context.WithTimeout(ctx, renewInterval)
	defer cancel()
	_, err = leases.Apply(ctx, lease, metav1.ApplyOptions{FieldManager: "holdfast-agent", Force: true})
	return err
}
