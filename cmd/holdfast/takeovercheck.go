package main

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// problems returns all that keeps a takeover from starting. It warns of what the directors report.
func (t *takeover) problems() (problems []string) {
	if t.metalLB.UsesBGP() {
		problems = append(problems, "MetalLB has a BGPAdvertisement, and this command moves only layer 2")
	}
	if len(t.metalLB.Controllers) == 0 {
		problems = append(problems, "no Deployment beside MetalLB's pools runs an image of its controller")
	}
	if len(t.directors) == 0 {
		problems = append(problems, "no director has reported: install Holdfast, and label two or more nodes")
	}
	for _, director := range t.directors {
		for _, problem := range director.Problems {
			t.warn(director.Node + " says: " + problem)
		}
		if director.RecordVersion == 0 || director.DataPlane != dataplane.Nftables {
			problems = append(problems, fmt.Sprintf("the director %s needs a running agent of this release, with "+
				"traffic.dataPlane: nftables", director.Node))
		}
	}
	if len(problems) > 0 {
		return problems
	}
	for _, service := range t.services {
		if problem := t.problemOf(service); problem != "" {
			problems = append(problems, nameOf(service)+" "+problem)
		}
	}
	return problems
}

func (t *takeover) problemOf(service *v1.Service) string {
	inSync := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionInSync)
	switch adoption := metalinspect.AdoptionOf(service); {
	case adoption.Done:
		return ""
	case inSync == nil:
		return "has not been seen by Holdfast's controller: it must run, and serve the Service's class"
	case !adoption.Recorded || inSync.Status != metav1.ConditionTrue:
		return "is refused: " + inSync.Message
	case adoption.Pool == "":
		return "has an address that is in none of Holdfast's pools"
	}
	for _, addr := range addressesOf(service) {
		candidates := slices.DeleteFunc(slices.Clone(t.directors), func(d metalinspect.Director) bool {
			return slices.Contains(d.OffSegment, addr)
		})
		if len(candidates) == 0 {
			return fmt.Sprintf("has %s, on a segment that no director has", addr)
		}
		for _, director := range candidates {
			holds := func(instance vrrp.Status) bool { return slices.Contains(instance.VIPs, addr) }
			if !slices.Contains(director.Standby, addr) && !slices.ContainsFunc(director.Instances, holds) {
				return fmt.Sprintf("has %s, for which %s has no rules yet", addr, director.Node)
			}
		}
	}
	return ""
}

func inSyncMessage(service *v1.Service) string {
	condition := meta.FindStatusCondition(service.Status.Conditions, loadbalancer.ConditionInSync)
	if condition != nil {
		return condition.Message
	}
	return "the controller has not seen it"
}
