//go:build linux

package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	pulseInterval = 10 * time.Millisecond
	// youngShare of the held connections, as one in this many, are youngAge old at a move.
	youngShare = 50
	youngAge   = time.Second
	// settle outlasts a failover, and the late batches of IPVS's connection sync.
	settle = 3 * time.Second
)

// Cost is what a move of the VIP cost.
type Cost struct {
	Outcome
	// Gap is the longest silence on a UDP flow that asks every 10 ms. TCP would add its own back-off.
	Gap time.Duration
}

func (c Cost) String() string {
	text := fmt.Sprintf("a gap of %.2f s, %d held connections lost, %d of %d short ones failed",
		c.Gap.Seconds(), len(c.Lost), c.Failed, c.Short)
	if len(c.Lost) > 0 {
		text += fmt.Sprintf("; the first was lost with: %v", c.Lost[0])
	}
	return text
}

// Measure runs an event under the load, and counts its cost.
func (l *Load) Measure(ctx context.Context, event func() error) (Cost, error) {
	flow, err := traffic.Dial(ctx, l.site.Client, "udp", l.to, answerTimeout)
	if err != nil {
		return Cost{}, err
	}
	defer flow.Close()
	if err := l.Renew(ctx, len(l.held)/youngShare); err != nil {
		return Cost{}, err
	}
	var cost Cost
	cost.Gap, err = traffic.LongestGap(flow, pulseInterval, func() error {
		sleep.For(ctx, youngAge)
		defer sleep.For(ctx, settle)
		return event()
	})
	if err == nil {
		cost.Outcome, err = l.Check(ctx)
	}
	return cost, err
}
