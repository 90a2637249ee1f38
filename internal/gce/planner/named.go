package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// maxAddressNames is one name for each IP family.
const maxAddressNames = 2

func (s *Spec) readAddressNames(annotations map[string]string) {
	for name := range strings.SplitSeq(annotations[annotationAddresses], ",") {
		if plain(name) == "" {
			continue
		}
		if len(s.AddressNames) == maxAddressNames {
			s.ignore("annotation %s names more than one address for each IP family: the first two count",
				annotationAddresses)
			return
		}
		s.AddressNames = append(s.AddressNames, plain(name))
	}
}

// useNamedAddress makes the address that the annotation names the requested one.
//
// Earlier releases ignored that annotation, and nothing shows whether a Service had it
// then. So it never moves a Service that has an IP, unless the Service allows interruptions.
func (c *choices) useNamedAddress() error {
	c.requestedBy = "spec.loadBalancerIP"
	if len(c.Spec.AddressNames) == 0 {
		return nil
	}
	address, problem := c.namedAddress()
	isOnIt := func(rule model.ForwardingRule) bool { return rule.IP == address.IP }
	moves := problem != "" || address.IP != c.Spec.Published && !slices.ContainsFunc(c.ownRules(), isOnIt)
	hasIP := slices.ContainsFunc(c.ownRules(), c.ruleFits) || c.canReturnTo(c.Spec.Published)
	switch mustStay := hasIP && !c.Spec.MayMove; {
	case mustStay && problem != "":
		c.ignore("annotation %s is ignored, and the Service keeps its IP: it %s", annotationAddresses, problem)
	case mustStay && moves:
		c.ignore("annotation %s names address %s (%s), but the Service has another IP and keeps it. "+
			"To move it, which stops traffic, set annotation %s to %s",
			annotationAddresses, address.Name, address.IP, annotationInterruptions, Allowed)
	case problem != "":
		return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
			"annotation %s %s", annotationAddresses, problem)
	default:
		if c.Spec.Requested.IsValid() && c.Spec.Requested != address.IP {
			c.ignore("spec.loadBalancerIP is ignored, because annotation %s goes first", annotationAddresses)
		}
		c.Spec.Requested = address.IP
		c.requestedBy = fmt.Sprintf("address %s of annotation %s,", address.Name, annotationAddresses)
	}
	return nil
}

// namedAddress returns the first address of the family that the annotation names.
func (c choices) namedAddress() (address model.Address, problem string) {
	for _, name := range c.Spec.AddressNames {
		if address, found := model.Find[model.Address](c.live(),
			model.Key{Kind: model.KindAddress, Name: name}); found {
			return address, ""
		}
	}
	return model.Address{}, fmt.Sprintf(
		"has %.130q, which is not the name of a reserved %s address of project %s in %s: "+
			"reserve it, or remove the annotation",
		strings.Join(c.Spec.AddressNames, ","), c.Spec.Family, c.Config.Project, c.Config.Region)
}

func (c *choices) ignore(format string, args ...any) {
	c.notices = append(c.notices, loadbalancer.Noticef(loadbalancer.ReasonSettingIgnored, format, args...))
}
