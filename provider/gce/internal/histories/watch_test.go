package histories

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// A change is an event that watches deliver once it is due, and in order.
type change struct {
	resource string
	event    watch.Event
	due      time.Time
}

type watcher struct {
	results chan watch.Event
	more    chan struct{}
	stop    context.CancelFunc
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

func (w *watcher) Stop() { w.stop() }

func (s *apiServer) publish(resource string, event watch.Event) {
	now := time.Now()
	s.changes = append(s.changes, change{resource: resource, event: event, due: now.Add(s.h.lagAt(now))})
	for _, w := range s.watchers {
		select {
		case w.more <- struct{}{}:
		default:
		}
	}
}

// watch delivers the changes of a resource after a resource version.
func (s *apiServer) watch(p *process, resource string, from int) watch.Interface {
	ctx, stop := context.WithCancel(p.ctx)
	w := &watcher{results: make(chan watch.Event), more: make(chan struct{}, 1), stop: stop}
	s.watchers = append(s.watchers, w)
	go func() {
		defer close(w.results)
		for ctx.Err() == nil {
			s.h.mu.Lock()
			pending := s.changes[from:]
			s.h.mu.Unlock()
			from += len(pending)
			for _, c := range pending {
				if c.resource == resource {
					w.deliver(ctx, p, c)
				}
			}
			select {
			case <-w.more:
			case <-ctx.Done():
			}
		}
	}()
	return w
}

func (w *watcher) deliver(ctx context.Context, p *process, c change) {
	time.Sleep(time.Until(c.due))
	p.awaitThaw()
	select {
	case w.results <- watch.Event{Type: c.event.Type, Object: c.event.Object.DeepCopyObject()}:
	case <-ctx.Done():
	}
}
