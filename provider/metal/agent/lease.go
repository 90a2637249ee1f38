package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apply "k8s.io/client-go/applyconfigurations/coordination/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

const (
	publishPoll   = 2 * time.Second
	renewInterval = 20 * time.Second
	leaseSeconds  = 60
	// maxPublished keeps a vast drain within what an annotation holds.
	maxPublished = 200
)

// publish keeps the node's status in a Lease, for `holdfast status` to read.
// Nothing that serves traffic depends on it.
func publish(ctx context.Context, leases coordination.LeaseInterface, board *board) {
	var published string
	var renewed time.Time
	for pause(ctx, publishPoll) {
		status, _ := board.snapshot()
		status.Draining = status.Draining[:min(len(status.Draining), maxPublished)]
		status.Problems = status.Problems[:min(len(status.Problems), maxPublished)]
		text, err := json.Marshal(status)
		if err == nil && (string(text) != published || time.Since(renewed) >= renewInterval) {
			lease := apply.Lease("holdfast-director-"+status.Node, "").
				WithLabels(map[string]string{record.DirectorLabel: "true"}).
				WithAnnotations(map[string]string{record.DirectorAnnotation: string(text)}).
				WithSpec(apply.LeaseSpec().WithHolderIdentity(status.Node).WithLeaseDurationSeconds(leaseSeconds).WithRenewTime(metav1.NowMicro()))
			callCtx, cancel := context.WithTimeout(ctx, renewInterval)
			if _, err = leases.Apply(callCtx, lease, metav1.ApplyOptions{FieldManager: "holdfast-agent", Force: true}); err == nil {
				published, renewed = string(text), time.Now()
			}
			cancel()
		}
		if err != nil {
			err = fmt.Errorf("publish this node's status: %w", err)
		}
		if ctx.Err() == nil {
			board.note(topicLease, err)
		}
	}
}
