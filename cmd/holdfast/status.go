package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// healthReads caps the getHealth calls of one status command. The API reports one pool member in each call.
const healthReads = 1000

type status struct {
	Services  []serviceStatus         `json:"services"`
	Pools     []metalinspect.Usage    `json:"pools,omitempty"`
	Directors []metalinspect.Director `json:"directors,omitempty"`
}

type serviceStatus struct {
	Service string `json:"service"`
	loadbalancer.Description
	InSync bool `json:"inSync"`
	// Reason says why it is not in sync.
	Reason string `json:"reason,omitempty"`
	// Holders are the directors that hold its addresses.
	Holders []string `json:"holders,omitempty"`
	// Serving is absent while the Service lacks that condition.
	Serving *servingStatus `json:"serving,omitempty"`
}

type servingStatus struct {
	Status  bool   `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func (c *cli) statusCommand(name string) *cobra.Command {
	var watch bool
	cmd := &cobra.Command{
		Use:   "status [SERVICE]",
		Short: "Show each Service's IP and healthy back ends, and whether it is in sync and served",
		Example: examples(name,
			"A table of all Services", "status --cloud-config gce.conf",
			"One Service, from its IP down to the nodes", "status web --cloud-config gce.conf",
			"Follow the Services that have a label", "status --watch -l app=web --cloud-config gce.conf",
			"On bare metal, with pool usage, directors and draining endpoints", "status --cloud-config holdfast.yaml"),
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.completeService,
		RunE: func(cmd *cobra.Command, args []string) error {
			show := func(ctx context.Context) error { return c.showStatus(ctx, args) }
			if watch {
				return c.watch(cmd.Context(), show)
			}
			return show(cmd.Context())
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Keep looking, and print the status again whenever it changes.")
	c.addSelectorFlag(cmd)
	return cmd
}

func (c *cli) showStatus(ctx context.Context, args []string) error {
	all, err := c.listServices(ctx)
	if err != nil {
		return err
	}
	chosen, err := c.choose(all, args)
	if err != nil {
		return err
	}
	read, metal := c.statusOnGCE, c.onMetal(ctx)
	if metal {
		read = c.statusOnMetal
	}
	result, err := read(ctx, all, chosen)
	c.progress.stop()
	switch {
	case err != nil:
		return err
	case c.output == outputJSON:
		return printJSON(c.out, result)
	case len(args) > 0:
		c.printTree(result.Services[0])
	default:
		c.printStatus(result, metal)
	}
	return nil
}

// servingOf returns the Serving condition, which only a running controller keeps true to the facts.
func servingOf(service *v1.Service) *servingStatus {
	condition := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionServing)
	if condition == nil {
		return nil
	}
	return &servingStatus{
		Status: condition.Status == metav1.ConditionTrue, Reason: condition.Reason, Message: condition.Message,
	}
}

// statusOnGCE derives the status from a plan, not from the condition, so
// that it is right even while no controller, or another one, runs.
func (c *cli) statusOnGCE(ctx context.Context, all, chosen []*v1.Service) (status, error) {
	reconciler, err := c.openGCE(ctx, all)
	if err != nil {
		return status{}, err
	}
	budget := healthReads / max(1, len(chosen))
	if len(chosen) == 1 {
		budget *= 100
	}
	services, err := forEach(ctx, chosen, parallelServices,
		func(ctx context.Context, service *v1.Service) (serviceStatus, error) {
			preview, err := reconciler.Preview(ctx, service)
			plan, err := planOfPreview(service, preview, err)
			var reasons []string
			if plan.Skipped != "" {
				reasons = append(reasons, plan.Skipped)
			}
			if plan.Refused != nil {
				reasons = append(reasons, fmt.Sprintf("%s: %s", plan.Refused.Reason, plan.Refused.Message))
			} else if len(plan.Steps) > 0 {
				reasons = append(reasons, count(len(plan.Steps), "step")+" to take")
			}
			result := serviceStatus{
				Service: nameOf(service), InSync: len(reasons) == 0, Reason: strings.Join(reasons, "; "),
				Serving: servingOf(service),
			}
			if err == nil {
				result.Description, err = reconciler.Describe(ctx, service, budget)
			}
			if errors.Is(err, gce.ErrElsewhere) {
				return result, nil
			}
			return result, err
		})
	return status{Services: services}, err
}

func (c *cli) statusOnMetal(ctx context.Context, all, chosen []*v1.Service) (status, error) {
	cluster, err := metalinspect.Open(ctx, c.client, all, c.gce.CloudConfig)
	if err != nil {
		return status{}, err
	}
	if c.gce.CloudConfig == "" {
		c.warn("give --cloud-config to see how full the pools are")
	}
	result := status{Services: []serviceStatus{}, Pools: cluster.Pools, Directors: cluster.Directors}
	for _, service := range chosen {
		s := serviceStatus{
			Service: nameOf(service), Description: cluster.Describe(service), Reason: "the controller has not seen it",
			Serving: servingOf(service),
		}
		conditions := service.Status.Conditions
		if condition := meta.FindStatusCondition(conditions, loadbalancer.ConditionInSync); condition != nil {
			s.InSync, s.Reason = condition.Status == metav1.ConditionTrue, condition.Reason+": "+condition.Message
			if s.InSync {
				s.Reason = ""
			}
		}
		if len(s.IPs) > 0 {
			vip, _ := netip.ParseAddr(s.IPs[0].Name)
			s.Holders = cluster.Holders(vip)
		}
		result.Services = append(result.Services, s)
	}
	return result, nil
}

func (s serviceStatus) sync() (style, string) {
	if s.InSync {
		return plain, "yes"
	}
	return caution, "no: " + s.Reason
}

func (s serviceStatus) serving() (style, string) {
	switch {
	case s.Serving == nil:
		return plain, "-"
	case s.Serving.Status:
		return plain, "yes"
	default:
		return caution, "no: " + s.Serving.Reason
	}
}

func (c *cli) printStatus(result status, metal bool) {
	header, unread := []string{"SERVICE", "IP", "HEALTHY", "IN SYNC", "SERVING"}, false
	if metal {
		header = []string{"SERVICE", "IP", "HEALTHY", "DIRECTOR", "IN SYNC", "SERVING"}
	}
	var rows []row
	for _, s := range result.Services {
		var ips []string
		for _, ip := range s.IPs {
			ips = append(ips, ip.Name)
		}
		healthy := "-"
		if s.Healthy != nil {
			healthy = fmt.Sprintf("%d/%d", *s.Healthy, s.Backends)
		} else if s.Backends > 0 {
			healthy, unread = fmt.Sprintf("?/%d", s.Backends), true
		}
		cells := []string{s.Service, cmp.Or(strings.Join(ips, ","), "-"), healthy}
		colour, sync := s.sync()
		servingColour, serving := s.serving()
		if metal {
			cells = append(cells, cmp.Or(strings.Join(s.Holders, ","), "-"))
		}
		rows = append(rows, row{cmp.Or(colour, servingColour), append(cells, sync, serving)})
	}
	c.out.table(header, rows)
	if unread {
		c.warn("health costs one read for each node of each Service; name a Service, or a namespace, to see it")
	}
	c.printPools(result.Pools)
	c.printDirectors(result.Directors)
	c.printSessions(result.Directors)
}

func (c *cli) printSessions(directors []metalinspect.Director) {
	var rows []row
	for _, director := range directors {
		for _, session := range director.Sessions {
			colour, state := plain, strings.TrimSpace(string(session.State)+" "+session.Detail)
			if session.BFDDown {
				state += ", without BFD"
			}
			if session.State != bird.Established || session.BFDDown {
				colour = caution
			}
			rows = append(rows, row{colour, []string{session.Peer, session.Address.String(), director.Node, state}})
		}
	}
	c.section([]string{"BGP PEER", "ADDRESS", "DIRECTOR", "STATE"}, rows)
}

func (c *cli) section(header []string, rows []row) {
	if len(rows) > 0 {
		c.out.line(plain, "")
		c.out.table(header, rows)
	}
}

func (c *cli) printPools(pools []metalinspect.Usage) {
	var rows []row
	for _, pool := range pools {
		rows = append(rows, row{
			plain,
			[]string{
				pool.Pool, string(pool.Family), strconv.Itoa(pool.Used), strconv.FormatFloat(pool.Size, 'g', 10, 64),
			},
		})
	}
	c.section([]string{"POOL", "FAMILY", "USED", "SIZE"}, rows)
}

func (c *cli) printDirectors(directors []metalinspect.Director) {
	var rows, drains []row
	for _, director := range directors {
		held := director.Held()
		colour, notes := plain, director.Problems
		if director.Maintenance {
			notes = append([]string{"in maintenance"}, notes...)
		}
		if director.Withdrawing != "" {
			notes = append([]string{"withdrawing, because of its " + director.Withdrawing}, notes...)
		}
		if len(notes) > 0 {
			colour = caution
		}
		rows = append(rows, row{
			colour, []string{director.Node, strconv.Itoa(len(held)), cmp.Or(strings.Join(notes, "; "), "-")},
		})
		for _, drain := range director.Draining {
			drains = append(drains, row{
				plain,
				[]string{
					drain.Destination.String(), drain.Server.String(), director.Node, strconv.Itoa(drain.Connections),
				},
			})
		}
	}
	c.section([]string{"DIRECTOR", "VIPS", "PROBLEMS"}, rows)
	c.section([]string{"DRAINING", "SERVER", "DIRECTOR", "CONNECTIONS"}, drains)
}

func (c *cli) printTree(s serviceStatus) {
	c.out.line(heading, "%s", s.Service)
	c.printParts(s.IPs, "")
	colour, sync := s.sync()
	c.out.line(colour, "In sync: %s", sync)
	if s.Serving != nil {
		colour, serving := s.serving()
		if !s.Serving.Status {
			serving += ": " + s.Serving.Message
		}
		c.out.line(colour, "Serving: %s", serving)
	}
}

func (c *cli) printParts(parts []loadbalancer.Part, indent string) {
	for i, part := range parts {
		branch, below, colour := "├── ", "│   ", plain
		if i == len(parts)-1 {
			branch, below = "└── ", "    "
		}
		if part.Fault {
			colour = caution
		}
		if part.Detail != "" {
			part.Name += " (" + part.Detail + ")"
		}
		c.out.line(colour, "%s%s%s %s", indent, branch, part.Kind, part.Name)
		c.printParts(part.Parts, indent+below)
	}
}
