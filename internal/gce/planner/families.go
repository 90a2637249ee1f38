package planner

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Each IP family has a front end of its own: an address, rules and firewalls. The code for a front
// end knows of one family only, and runs once for each on an Input that forFamily has narrowed.

// IPv6Spec is what a Spec says of its IPv6 front end. The Spec's own fields of these names are for IPv4.
type IPv6Spec struct {
	Published, Requested netip.Addr
	Sources              []netip.Prefix
	Subnetwork           cloudapi.Link
}

func familiesOf(service *v1.Service) []model.Family {
	switch families := service.Spec.IPFamilies; {
	case !slices.Contains(families, v1.IPv6Protocol):
		return []model.Family{model.IPv4}
	case !slices.Contains(families, v1.IPv4Protocol):
		return []model.Family{model.IPv6}
	default:
		return model.Families()
	}
}

func (s *Spec) familyNames() string {
	if len(s.Families) > 1 {
		return "IPv4 or IPv6"
	}
	return s.Families[0].String()
}

// admitsNobody reports whether the source ranges close the Spec's family.
func (s *Spec) admitsNobody() bool { return slices.Equal(s.Sources, []netip.Prefix{s.Family.Nobody()}) }

// Has reports whether the balancer is to have a front end of that family.
func (s *Spec) Has(family model.Family) bool { return slices.Contains(s.Families, family) }

// For returns the Spec with a family's IPs, sources and subnetwork in place of IPv4's.
func (s *Spec) For(family model.Family) Spec {
	spec := *s
	if family == model.IPv6 {
		spec.Family, spec.Published, spec.Requested = family, s.IPv6.Published, s.IPv6.Requested
		spec.Sources, spec.Subnetwork, spec.Tier = s.IPv6.Sources, s.IPv6.Subnetwork, ""
	}
	return spec
}

// SetPublished sets the published IP of that IP's family.
func (s *Spec) SetPublished(ip netip.Addr) {
	if ip.Is6() {
		s.IPv6.Published = ip
	} else {
		s.Published = ip
	}
}

// IPs returns the IPs that the Service names or publishes.
func (s *Spec) IPs() []netip.Addr {
	ips := []netip.Addr{s.Requested, s.Published, s.IPv6.Requested, s.IPv6.Published}
	return slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !ip.IsValid() })
}

// forFamily hides the other family's addresses, rules and firewalls.
func (in Input) forFamily(family model.Family) Input {
	ofOther := func(_ model.Key, resource model.Resource) bool {
		its, single := model.FamilyOf(resource)
		return single && its != family
	}
	in.whole = in.everything()
	in.Observed.Resources = maps.Clone(in.whole)
	maps.DeleteFunc(in.Observed.Resources, ofOther)
	in.Spec = in.Spec.For(family)
	if len(in.Spec.Families) > 1 {
		in.Spec.AddressNames = slices.DeleteFunc(slices.Clone(in.Spec.AddressNames), func(name string) bool {
			key := model.Key{Kind: model.KindAddress, Name: name}
			return in.whole.Has(key) && !in.live().Has(key)
		})
	}
	if family == model.IPv6 {
		in.Observed.SubnetRange = in.Observed.IPv6Subnet.Range
	}
	return in
}

// everything returns the live resources of both families.
func (in Input) everything() model.Resources {
	if in.whole != nil {
		return in.whole
	}
	return in.live()
}

func (in Input) stem() model.Stem { return in.Spec.Base.Stem(in.Spec.Family) }

// IPv6Subnetwork returns the subnetwork that a new IPv6 address would come from.
func (in Input) IPv6Subnetwork() cloudapi.Link {
	return cmp.Or(in.Spec.IPv6.Subnetwork, in.Config.Subnetwork, in.Nodes.Subnetwork)
}

// checkIPv6 refuses a new IPv6 address that its subnetwork cannot give.
func (c choices) checkIPv6() error {
	subnet := c.Observed.IPv6Subnet
	needsAddress := c.Spec.Family == model.IPv6 && !c.front.inUse && !c.front.reserved
	if !needsAddress || subnet.Link.Name == "" || subnet.Range.IsValid() && subnet.Internal == c.Spec.IsInternal() {
		return nil
	}
	access := "EXTERNAL"
	if c.Spec.IsInternal() {
		access = "INTERNAL"
	}
	otherwise := fmt.Sprintf("name a subnetwork with IPv6 access type %s in annotation %s, "+
		"or take IPv6 out of spec.ipFamilies", access, annotationIPv6Subnet)
	if subnet.Range.IsValid() {
		return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
			"the IPv6 access type of subnetwork %s is not %s, and cannot be changed: %s", subnet.Link, access,
			otherwise)
	}
	return loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
		"subnetwork %s has no IPv6 range: run gcloud compute networks subnets update %[1]s --project=%s --region=%s "+
			"--stack-type=IPV4_IPV6 --ipv6-access-type=%s, or %s",
		subnet.Link, subnet.Link.Project, subnet.Link.Location(), access, otherwise)
}

// familyNotices tells of a family that no client may use.
func (c choices) familyNotices() []loadbalancer.Notice {
	if !c.Spec.admitsNobody() {
		return nil
	}
	return []loadbalancer.Notice{loadbalancer.Noticef(loadbalancer.ReasonFamilyClosed,
		"The source ranges have no %[1]s range, so the firewall admits no %[1]s client. To admit all, add %[2]s",
		c.Spec.Family, c.Spec.Family.Everyone())}
}

// eachFront runs a part of the transition for each family that is wanted.
func (t *transition) eachFront(addSteps func()) {
	for _, front := range t.families {
		t.choices = front
		addSteps()
	}
	t.choices = t.families[0]
}

// eachFamily is eachFront with the families that are not wanted, whose front end is empty.
func (t *transition) eachFamily(addSteps func()) {
	for _, family := range model.Families() {
		at := slices.IndexFunc(t.families, func(front choices) bool { return front.Spec.Family == family })
		if at >= 0 {
			t.choices = t.families[at]
		} else {
			t.choices = choices{Input: t.input.forFamily(family), predecessors: t.predecessors, claimed: t.claimed}
		}
		addSteps()
	}
	t.choices = t.families[0]
}

// ofFamily reports whether a resource belongs to this front end.
func (in Input) ofFamily(resource model.Resource) bool {
	family, _ := model.FamilyOf(resource)
	return family == in.Spec.Family
}

// rangeOf returns the addresses that a rule on an IP forwards.
func (in Input) rangeOf(ip netip.Addr) netip.Prefix {
	if in.Spec.Family == model.IPv6 {
		return netip.PrefixFrom(ip, model.IPv6Bits)
	}
	return netip.PrefixFrom(ip, ip.BitLen())
}
