package fake

import "time"

// A laggingWorld follows the live world at a distance. It needs no timers, since
// it catches up when it is looked at.
type laggingWorld struct {
	delay   time.Duration
	seen    *world
	backlog []delayed
}

type delayed struct {
	due   time.Time
	apply func(*world)
}

func newLaggingWorld(live *world, delay time.Duration) *laggingWorld {
	if delay > 0 {
		return &laggingWorld{delay: delay, seen: newWorld()}
	}
	return &laggingWorld{seen: live}
}

// notice queues a change that has been made to the live world.
func (l *laggingWorld) notice(apply func(*world)) {
	if l.delay > 0 {
		now := time.Now()
		l.catchUp(now)
		l.backlog = append(l.backlog, delayed{due: now.Add(l.delay), apply: apply})
	}
}

// current returns the world as it was the delay ago.
func (l *laggingWorld) current() *world {
	l.catchUp(time.Now())
	return l.seen
}

// nextChange returns when current will next change, or the zero time.
func (l *laggingWorld) nextChange() time.Time {
	if len(l.backlog) == 0 {
		return time.Time{}
	}
	return l.backlog[0].due
}

func (l *laggingWorld) catchUp(now time.Time) {
	for len(l.backlog) > 0 && !l.backlog[0].due.After(now) {
		l.backlog[0].apply(l.seen)
		l.backlog = l.backlog[1:]
	}
}

func (l *laggingWorld) catchUpFully() {
	l.catchUp(time.Now().Add(l.delay))
}
