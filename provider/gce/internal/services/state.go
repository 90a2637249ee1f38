package services

import (
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// serviceState is what one sync remembers for the next, so that Events and patches
// are not repeated. Only the holder of the Service's lock may use it.
type serviceState struct {
	told      []loadbalancer.Notice
	condition *metav1.Condition
	// synced is the Service as it was when nothing was left to do, and nodes the version of the nodes then.
	synced *v1.Service
	nodes  uint64
	// refused says that an edit of the synced Service is waiting.
	refused bool
	// deleted says that the balancer has been deleted, and not asked for since.
	deleted bool
}

func (s *serviceState) syncedAs(service *v1.Service) bool {
	return s.synced != nil && equality.Semantic.DeepEqual(s.synced.Spec, service.Spec) &&
		maps.Equal(s.synced.Annotations, service.Annotations)
}

// request is why a Service is in the queue.
type request struct {
	trigger trigger
	// last is the Service as it was last seen, once it is gone or has lost our finalizer with its type.
	last *v1.Service
	// onDone is called after the round.
	onDone []func()
}

// serviceStates holds the state and the request of each Service.
type serviceStates struct {
	byReason *metrics.GaugeVec

	mu       sync.Mutex
	states   map[types.UID]*serviceState
	requests map[types.UID]request
}

func newServiceStates(byReason *metrics.GaugeVec) *serviceStates {
	return &serviceStates{
		byReason: byReason, states: map[types.UID]*serviceState{}, requests: map[types.UID]request{},
	}
}

func (s *serviceStates) of(uid types.UID) *serviceState {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.states[uid] == nil {
		s.states[uid] = &serviceState{}
	}
	return s.states[uid]
}

// forget needs the Service's lock.
func (s *serviceStates) forget(uid types.UID) {
	s.setCondition(s.of(uid), nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.states, uid)
}

// setCondition also keeps the count of Services by reason.
func (s *serviceStates) setCondition(state *serviceState, condition *metav1.Condition) {
	if condition != nil {
		s.byReason.WithLabelValues(condition.Reason).Inc()
	}
	if state.condition != nil {
		s.byReason.WithLabelValues(state.condition.Reason).Dec()
	}
	state.condition = condition
}

// addRequest merges a request with any that the next round has yet to take.
func (s *serviceStates) addRequest(uid types.UID, next request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged := s.requests[uid]
	if merged.trigger == "" || merged.trigger == onRetry || next.trigger == onEnsure {
		merged.trigger = next.trigger
	}
	if next.last != nil {
		merged.last = next.last
	}
	merged.onDone = append(merged.onDone, next.onDone...)
	s.requests[uid] = merged
}

func (s *serviceStates) takeRequest(uid types.UID) request {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.requests[uid]
	delete(s.requests, uid)
	if taken.trigger == "" {
		taken.trigger = onRetry
	}
	return taken
}
