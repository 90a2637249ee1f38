// Package report tells a Service's owner what happened: in Events, and in the
// Service's status.
package report

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// eventsPerService lifts client-go's limits, which would merge or drop the
// Events of a plan with more than ten steps.
const eventsPerService = 200

// NewRecorder returns a recorder that sends Events until ctx ends.
func NewRecorder(ctx context.Context, client kubernetes.Interface) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(
		record.CorrelatorOptions{BurstSize: eventsPerService, MaxEvents: eventsPerService, QPS: 1}))
	broadcaster.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "holdfast"})
}

// Emit logs a notice and records it as an Event.
func Emit(logger klog.Logger, recorder record.EventRecorder, service *v1.Service, notice loadbalancer.Notice) {
	eventType := v1.EventTypeNormal
	if notice.Reason.Warns() {
		eventType = v1.EventTypeWarning
	}
	logger.Info("Load balancer event", "reason", notice.Reason, "message", notice.Message)
	recorder.Event(service, eventType, string(notice.Reason), notice.Message)
}
