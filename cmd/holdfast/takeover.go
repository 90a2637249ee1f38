package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/internal/lbclass"
	"github.com/holdfast-lb/holdfast/internal/metallb"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// settleTime lets every agent and kube-proxy see a change of the Services before the addresses move.
const settleTime = 2 * time.Second

// takeover is one run of that command. It keeps no state of its own: each run reads how far the last one got.
type takeover struct {
	*cli
	metalLB   *metallb.Installation
	directors []metalinspect.Director
	// services are those with an address of MetalLB's pools.
	services []*v1.Service
}

// A stage is one step of a takeover, or of its undoing. Each can be repeated.
type stage struct {
	text string
	run  func(context.Context) error
}

func (c *cli) takeoverCommand(name string) *cobra.Command {
	var dryRun, yes, finish, undo bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "takeover metallb",
		Short: "Move a live cluster from MetalLB's layer-2 mode to the directors, or back",
		Example: examples(name,
			"Check the cluster, and list the steps", "takeover metallb --dry-run",
			"Take over, or go on after an interruption", "takeover metallb",
			"Once the connections from before have ended", "takeover metallb --finish"),
		Args: namesMetalLB, ValidArgs: []cobra.Completion{"metallb"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.output != outputText {
				return errors.New("takeover has no JSON output")
			}
			t := &takeover{cli: c}
			plan := t.planForward
			if finish {
				plan = t.planFinish
			} else if undo {
				plan = t.planUndo
			}
			stages, farewell, err := plan(cmd.Context())
			c.progress.stop()
			if err != nil {
				return err
			}
			return t.carryOut(cmd.Context(), stages, farewell, dryRun, yes, timeout)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "Say what would be done, and change nothing.")
	flags.BoolVar(&yes, "yes", false, "Do not ask.")
	flags.BoolVar(&finish, "finish", false, "Stop passing the connections from before the takeover to their nodes.")
	flags.BoolVar(&undo, "undo", false, "Give the Services back to MetalLB. Stop Holdfast's controller first.")
	flags.DurationVar(&timeout, "timeout", 5*time.Minute, "How long to wait for each step.")
	cmd.MarkFlagsMutuallyExclusive("finish", "undo")
	return cmd
}

func (t *takeover) carryOut(
	ctx context.Context, stages []stage, farewell string, dryRun, yes bool, timeout time.Duration,
) error {
	for i, s := range stages {
		t.out.line(plain, "%d. %s", i+1, s.text)
	}
	if dryRun {
		t.out.line(plain, "This was a dry run: nothing has changed.")
		return nil
	}
	if !yes && !t.confirm(ctx, "Take these steps?") {
		return errors.New("nothing was changed")
	}
	for i, s := range stages {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := s.run(bounded)
		cancel()
		if err != nil {
			return fmt.Errorf("step %d: %w\nRun the same command again to go on", i+1, err)
		}
		t.out.line(good, "Step %d is done.", i+1)
	}
	t.out.lines(plain, "", farewell)
	return nil
}

func (t *takeover) read(ctx context.Context) (err error) {
	if t.metalLB, err = t.findMetalLB(ctx); err != nil {
		return err
	}
	if t.directors, err = metalinspect.Directors(ctx, t.client); err != nil {
		return err
	}
	return t.readServices(ctx)
}

func (t *takeover) readServices(ctx context.Context) error {
	pools, err := t.metalLB.Addresses()
	if err != nil {
		return err
	}
	all, err := t.listServices(ctx)
	t.progress.stop()
	t.services = slices.DeleteFunc(all, func(s *v1.Service) bool {
		return !lbclass.AsksAnyone(s) || !slices.ContainsFunc(addressesOf(s), pools.Contains)
	})
	return err
}

func addressesOf(service *v1.Service) (addresses []netip.Addr) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if addr, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

func (t *takeover) planForward(ctx context.Context) (stages []stage, farewell string, err error) {
	if err := t.read(ctx); err != nil {
		return nil, "", err
	}
	announcers, err := t.metalLB.Announcers(ctx)
	if err != nil {
		return nil, "", err
	}
	formerNodes := t.listFormerNodes(announcers)
	if problems := t.problems(); len(problems) > 0 {
		return nil, "", fmt.Errorf("the cluster is not ready, and nothing was changed:\n  %s",
			strings.Join(problems, "\n  "))
	}
	return []stage{
			{"Note on each Service the node that has its open connections", func(ctx context.Context) error {
				return t.setFormerNodes(ctx, formerNodes)
			}},
			{"Scale MetalLB's controller to zero", t.metalLB.StopController},
			{"Let its webhooks fail open", t.metalLB.OpenWebhooks},
			{"Make its L2Advertisements select no node, and have the directors hold the addresses", t.move},
		}, "Holdfast serves the Services. Connections from before go on through their former nodes.\n" +
			"When they have ended, run this command with --finish, and then uninstall MetalLB.", nil
}

// listFormerNodes prints the Services, and returns the nodes to note on those that are yet to be taken over.
func (t *takeover) listFormerNodes(announcers map[string]string) map[*v1.Service]string {
	formerNodes := map[*v1.Service]string{}
	var rows []row
	for _, service := range t.services {
		colour, state, node := plain, "Holdfast", service.Annotations[annotationFormerNode]
		if adoption := metalinspect.AdoptionOf(service); !adoption.Done {
			state, node = "MetalLB", cmp.Or(announcers[nameOf(service)], node)
			formerNodes[service] = node
			if node == "" {
				colour = caution
				t.warn(fmt.Sprintf("MetalLB does not say which node announces %s, so its open connections "+
					"will be lost, unless you name the node in its annotation %s",
					nameOf(service), annotationFormerNode))
			}
		}
		addresses := strings.Trim(fmt.Sprint(addressesOf(service)), "[]")
		rows = append(rows, row{colour, []string{nameOf(service), addresses, state, cmp.Or(node, "-")}})
	}
	t.out.table([]string{"SERVICE", "IP", "SERVED BY", "FORMER NODE"}, rows)
	t.out.line(plain, "")
	return formerNodes
}

// setFormerNodes removes the annotation where the node is empty.
func (t *takeover) setFormerNodes(ctx context.Context, nodes map[*v1.Service]string) error {
	for service, node := range nodes {
		if service.Annotations[annotationFormerNode] == node {
			continue
		}
		_, err := t.client.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.MergePatchType,
			annotationPatch(annotationFormerNode, node), metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("annotate the Service %s: %w", nameOf(service), err)
		}
	}
	return nil
}

func settle(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(settleTime):
		return nil
	}
}

// move is one stage, because the neighbours' caches bridge only a short time without an answer to ARP.
func (t *takeover) move(ctx context.Context) error {
	if err := settle(ctx); err != nil {
		return err
	}
	if err := t.metalLB.Silence(ctx); err != nil {
		return err
	}
	return t.whileAnnotated(ctx, t.directors, annotationTakeOver, t.pending)
}

func (t *takeover) pending(ctx context.Context) (waiting []string, _ error) {
	err := t.readServices(ctx)
	for _, service := range t.services {
		if !metalinspect.AdoptionOf(service).Done {
			waiting = append(waiting, nameOf(service)+": "+inSyncMessage(service))
		}
	}
	return waiting, err
}

func (t *takeover) planFinish(ctx context.Context) (stages []stage, farewell string, err error) {
	all, err := t.listServices(ctx)
	if err != nil {
		return nil, "", err
	}
	noted := map[*v1.Service]string{}
	for _, service := range all {
		if service.Annotations[annotationFormerNode] == "" {
			continue
		}
		if noted[service] = ""; lbclass.AsksAnyone(service) && !metalinspect.AdoptionOf(service).Done {
			return nil, "", fmt.Errorf("%s has not been taken over: run this command without --finish", nameOf(service))
		}
	}
	text := fmt.Sprintf("Remove annotation %s from %s, which ends the connections from before the takeover",
		annotationFormerNode, count(len(noted), "Service"))
	return []stage{{text, func(ctx context.Context) error { return t.setFormerNodes(ctx, noted) }}},
		"The takeover is finished. MetalLB can be uninstalled.", nil
}
