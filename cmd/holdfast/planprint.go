package main

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

type totals struct{ steps, services, interrupting, moving, refused int }

// tally counts the plans, and keeps a step on a shared resource only under the
// first Service that needs it, as the controller takes it once.
func tally(plans []servicePlan) totals {
	var total totals
	seen := map[string]bool{}
	for i := range plans {
		plan := &plans[i]
		plan.Steps = slices.DeleteFunc(plan.Steps, func(s step) bool { return seen[fmt.Sprint(s)] })
		for _, s := range plan.Steps {
			seen[fmt.Sprint(s)] = plan.Skipped == ""
		}
		total.steps += len(plan.Steps)
		for counter, counts := range map[*int]bool{
			&total.services:     len(plan.Steps) > 0,
			&total.refused:      plan.Refused != nil,
			&total.interrupting: slices.ContainsFunc(plan.Steps, func(s step) bool { return s.Interrupts }),
			&total.moving:       slices.ContainsFunc(plan.Steps, func(s step) bool { return s.ChangesIP }),
		} {
			if counts {
				*counter++
			}
		}
	}
	return total
}

func (c *cli) printPlans(plans []servicePlan, total totals) {
	for _, plan := range plans {
		if len(plan.Steps)+len(plan.Notices) == 0 && plan.Skipped == "" && plan.Refused == nil {
			continue
		}
		c.out.line(heading, "%s", plan.Service)
		if plan.Skipped != "" && len(plan.Steps) > 0 {
			c.out.line(caution, "  these steps wait: %s", plan.Skipped)
		} else if plan.Skipped != "" {
			c.out.line(plain, "  skipped: %s", plan.Skipped)
		}
		for _, s := range plan.Steps {
			c.printStep(s)
		}
		for _, n := range plan.Notices {
			c.out.line(caution, "  %s: %s", n.Reason, n.Message)
		}
		if plan.Refused != nil {
			c.out.line(danger, "  REFUSED (%s): %s", plan.Refused.Reason, plan.Refused.Message)
		}
		c.out.line(plain, "")
	}
	switch {
	case total.steps == 0:
		c.out.line(good, "No changes in %s.", count(len(plans), "Service"))
	case total.interrupting+total.moving == 0:
		c.out.line(plain, "%s in %d of %s. None interrupts traffic or changes an IP.",
			count(total.steps, "step"), total.services, count(len(plans), "Service"))
	default:
		c.out.line(danger, "%s in %d of %s. Traffic is interrupted in %d, and the IP changes in %d.",
			count(total.steps, "step"), total.services, count(len(plans), "Service"), total.interrupting, total.moving)
	}
}

func (c *cli) printStep(s step) {
	sign := map[loadbalancer.Verb]string{
		loadbalancer.Create: "+", loadbalancer.Update: "~", loadbalancer.Delete: "-", loadbalancer.Await: ".",
	}[s.Verb]
	colour := map[loadbalancer.Verb]style{
		loadbalancer.Create: good, loadbalancer.Update: caution, loadbalancer.Delete: caution,
	}[s.Verb]
	marks := ""
	if s.Interrupts {
		colour, marks = danger, "  [INTERRUPTS TRAFFIC]"
	}
	if s.ChangesIP {
		colour, marks = danger, marks+"  [CHANGES THE IP]"
	}
	c.out.line(colour, "  %s %s %s %s%s", sign, s.Verb, s.Kind, s.Name, marks)
	for _, d := range s.Differences {
		if d.Old == "" {
			c.out.line(plain, "      %s: %s", d.Field, d.New)
		} else {
			c.out.line(plain, "      %s: %s -> %s", d.Field, d.Old, d.New)
		}
	}
	if s.Why != "" {
		c.out.line(plain, "      %s", s.Why)
	}
}

// pointToDoctor keeps a clean plan from passing for a safe switch. A cluster
// in which Holdfast has served a Service is past that.
func (c *cli) pointToDoctor(live []*v1.Service) {
	servedByUs := func(s *v1.Service) bool {
		return s.Spec.LoadBalancerClass == nil && slices.ContainsFunc(s.Status.Conditions, isOurCondition)
	}
	if !slices.ContainsFunc(live, servedByUs) {
		c.errOut.line(caution, "A plan does not check that the controller can start and may take these steps. "+
			"Run holdfast doctor before you switch.")
	}
}
