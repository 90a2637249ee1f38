package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// A move takes a group of VIPs to its favourite director.
type move struct {
	Group string `json:"group"`
	VIPs  int    `json:"vips"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func (c *cli) rebalanceCommand(name string) *cobra.Command {
	var dryRun bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "On bare metal, hand each group of VIPs to its favourite director, losing no connection",
		Example: examples(name,
			"After a director has come back, see what would move", "rebalance --dry-run",
			"Move it", "rebalance"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			return c.rebalance(ctx, dryRun)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "Say what would be done, and change nothing.")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "How long to wait for the handovers.")
	return cmd
}

// movesOf leaves out a director that has withdrawn, whose groups stay where they are.
func movesOf(directors []metalinspect.Director) []move {
	moves := []move{}
	for _, favourite := range directors {
		if favourite.Maintenance || favourite.Withdrawing != "" {
			continue
		}
		for _, group := range favourite.Favoured {
			if next := moveOf(directors, group, favourite.Node); next.From != next.To {
				moves = append(moves, next)
			}
		}
	}
	slices.SortFunc(moves, func(a, b move) int { return strings.Compare(a.Group, b.Group) })
	return moves
}

// moveOf believes the other one if two directors report a group as theirs, because a Lease can lag.
func moveOf(directors []metalinspect.Director, group, favourite string) move {
	next := move{Group: group, To: favourite}
	for _, director := range directors {
		for _, instance := range director.Instances {
			if instance.Name == group && instance.State == vrrp.Master && cmp.Or(next.From, favourite) == favourite {
				next.From, next.VIPs = director.Node, len(instance.VIPs)
			}
		}
	}
	return next
}

func (c *cli) rebalance(ctx context.Context, dryRun bool) error {
	if err := c.connect(); err != nil {
		return err
	}
	directors, err := metalinspect.Directors(ctx, c.client)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(directors, func(d metalinspect.Director) bool { return len(d.Favoured) > 0 }) {
		return errors.New("no director is the favourite of a group: give the file vrrp.groupRouterIDs")
	}
	moves := movesOf(directors)
	// With no move left, this still removes the annotations of a run that was interrupted.
	if !dryRun {
		c.progress.begin("Handing over")
		err = c.whileAnnotated(ctx, directors, annotationRebalance, c.pendingMoves)
		c.progress.stop()
	}
	switch {
	case err != nil:
		return err
	case c.output == outputJSON:
		return printJSON(c.out, map[string][]move{"moves": moves})
	case len(moves) == 0:
		c.out.line(plain, "No group needs to move.")
		return nil
	}
	var rows []row
	for _, m := range moves {
		rows = append(rows, row{plain, []string{m.Group, strconv.Itoa(m.VIPs), cmp.Or(m.From, "-"), m.To}})
	}
	c.out.table([]string{"GROUP", "VIPS", "FROM", "TO"}, rows)
	return nil
}

// pendingMoves describes the moves that are left, and then what the directors say holds them up.
func (c *cli) pendingMoves(ctx context.Context) (waiting []string, _ error) {
	directors, err := metalinspect.Directors(ctx, c.client)
	for _, m := range movesOf(directors) {
		waiting = append(waiting, fmt.Sprintf("%s to move to %s", m.Group, m.To))
	}
	for _, director := range directors {
		if len(waiting) > 0 && len(director.Problems) > 0 {
			waiting = append(waiting, director.Node+", which says: "+strings.Join(director.Problems, "; "))
		}
	}
	return waiting, err
}
