package services

import (
	"context"
	"fmt"
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// An account is a Service's lock, and what its holder remembers from the last
// sync. None of it is needed to be right: it only keeps us from repeating ourselves.
type account struct {
	slot chan struct{}
	// users counts the lock's holder and those who wait for it.
	users int
	gone  bool

	told      []loadbalancer.Notice
	condition *metav1.Condition
	// synced is the Service as it was when its balancer last matched it.
	synced *v1.Service
}

func (a *account) syncedAs(service *v1.Service) bool {
	return a.synced != nil && equality.Semantic.DeepEqual(a.synced.Spec, service.Spec) && maps.Equal(a.synced.Annotations, service.Annotations)
}

// ledger holds an account for each Service that has been synced and still exists.
type ledger struct {
	states *metrics.GaugeVec

	mu       sync.Mutex
	accounts map[types.UID]*account
}

func (l *ledger) lock(ctx context.Context, uid types.UID) (*account, error) {
	l.mu.Lock()
	if l.accounts == nil {
		l.accounts = map[types.UID]*account{}
	}
	if l.accounts[uid] == nil {
		l.accounts[uid] = &account{slot: make(chan struct{}, 1)}
	}
	entry := l.accounts[uid]
	entry.users++
	l.mu.Unlock()

	select {
	case entry.slot <- struct{}{}:
		return entry, nil
	case <-ctx.Done():
		l.leave(uid, -1, false)
		return nil, fmt.Errorf("wait for the Service's other sync: %w", context.Cause(ctx))
	}
}

func (l *ledger) unlock(uid types.UID, gone bool) {
	l.mu.Lock()
	<-l.accounts[uid].slot
	l.mu.Unlock()
	l.leave(uid, -1, gone)
}

// forget drops a deleted Service's account once no one uses it.
func (l *ledger) forget(uid types.UID) { l.leave(uid, 0, true) }

func (l *ledger) leave(uid types.UID, users int, gone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.accounts[uid]
	if entry == nil {
		return
	}
	entry.users, entry.gone = entry.users+users, entry.gone || gone
	if entry.gone && entry.users == 0 {
		l.setCondition(entry, nil)
		delete(l.accounts, uid)
	}
}

// setCondition also keeps the count of Services in each state.
func (l *ledger) setCondition(entry *account, condition *metav1.Condition) {
	if condition != nil {
		l.states.WithLabelValues(condition.Reason).Inc()
	}
	if entry.condition != nil {
		l.states.WithLabelValues(entry.condition.Reason).Dec()
	}
	entry.condition = condition
}

func (l *ledger) busy(uid types.UID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accounts[uid] != nil && l.accounts[uid].users > 0
}
