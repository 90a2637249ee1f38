package doctor

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-lb/holdfast/internal/checkup"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// ciliumCondition is on each Service that Cilium's LB IPAM looks after.
const ciliumCondition = "cilium.io/IPAMRequestSatisfied"

// A balancer is another implementation of load balancers.
type balancer struct {
	name string
	// classless says that it serves the Services that have no class.
	classless bool
	// stop says how to keep it from those Services.
	stop string
}

// balancerOf recognises a balancer by its image, whichever registry that is from. It returns the zero value for others.
func balancerOf(p checkup.Program) balancer {
	image := func(part string) bool { return strings.Contains(p.Container.Image, part) }
	isTrue := func(name string) bool {
		variable := p.Variable(name)
		return variable != nil && strings.EqualFold(variable.Value, "true")
	}
	switch {
	case image("metallb") && (image("controller") || image("speaker")):
		return balancer{"MetalLB", p.Flag("lb-class") == "", "replace it with holdfast takeover, or give it --lb-class"}
	case image("kube-vip-cloud-provider"):
		return balancer{"kube-vip's cloud provider", !isTrue("KUBEVIP_ENABLE_LOADBALANCERCLASS"), "uninstall it"}
	case image("kube-vip") && (isTrue("svc_enable") || slices.Contains(p.Words, "--services")):
		return balancer{"kube-vip", !isTrue("lb_class_only"), "set its svc_enable to false"}
	case image("klipper-lb"):
		return balancer{"ServiceLB", true, "start k3s with --disable=servicelb"}
	case image("purelb"):
		return balancer{"PureLB", true, "uninstall it"}
	case image("openelb"):
		return balancer{name: "OpenELB"}
	case image("kube-loxilb"):
		return balancer{name: "LoxiLB"}
	default:
		return balancer{}
	}
}

// checkBalancers finds the other load balancers, which would fight over a Service's status or its address.
func (c Cluster) checkBalancers(check *checkup.Check, cfg *config.Config, programs []checkup.Program) {
	check.Subject = "MetalLB, kube-vip, ServiceLB, PureLB, OpenELB, LoxiLB and Cilium's LB IPAM"
	pods := map[balancer][]string{}
	for _, p := range programs {
		if found := balancerOf(p); found.name != "" {
			pods[found] = append(pods[found], p.PodName())
		}
	}
	evidence := map[balancer]string{}
	for found, names := range pods {
		evidence[found] = "runs in " + checkup.Some("pod", names)
	}
	cilium, served := balancer{name: "Cilium's LB IPAM", stop: "delete its CiliumLoadBalancerIPPools"}, []string{}
	for _, service := range c.Services {
		if meta.IsStatusConditionTrue(service.Status.Conditions, ciliumCondition) {
			served = append(served, service.Namespace+"/"+service.Name)
			cilium.classless = cilium.classless || service.Spec.LoadBalancerClass == nil
		}
	}
	if len(served) > 0 {
		evidence[cilium] = "serves " + checkup.Some("Service", served)
	}

	byText := func(a, b balancer) int { return strings.Compare(a.name+evidence[a], b.name+evidence[b]) }
	for _, found := range slices.SortedFunc(maps.Keys(evidence), byText) {
		if found.classless && (cfg == nil || !cfg.Services.SkipClassless) {
			check.Add(checkup.Problem,
				found.name+" "+evidence[found]+", and would fight with Holdfast over the Services without a class",
				found.stop+"; or set services.withoutClass to false, and try Holdfast on Services of its class")
		} else {
			check.Add(checkup.Warning, found.name+" "+evidence[found]+", for other Services than Holdfast's",
				"keep its addresses out of Holdfast's pools")
		}
	}
}
