package traffic

import (
	"sync"
	"time"
)

// LongestGap asks on a UDP flow at an interval while event runs, and returns
// the longest time without an answer. TCP would add its own back-off to that.
func LongestGap(flow *Conn, interval time.Duration, event func() error) (time.Duration, error) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				_ = flow.Send(Hello) // A failure shows as a gap.
			}
		}
	})
	var longest time.Duration
	running.Go(func() {
		for last := time.Now(); ; {
			_, err := flow.Receive(10 * interval)
			longest = max(longest, time.Since(last))
			if err == nil {
				last = time.Now()
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	err := event()
	close(done)
	running.Wait()
	return longest, err
}
