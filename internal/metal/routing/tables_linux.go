package routing

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// A segment's table is firstTable plus its mark. The rules come before that of the main table.
const (
	firstTable   = 18500
	rulePriority = 18500
)

type route struct {
	mark    uint32
	link    int
	to      netip.Prefix
	gateway netip.Addr
}

type rule struct {
	mark   uint32
	family int
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return netlink.FAMILY_V4
	}
	return netlink.FAMILY_V6
}

func markOf(table int) (uint32, bool) {
	mark := table - firstTable
	return uint32(mark & MarkMask), mark > 0 && mark <= MarkMask
}

func (r route) object() *netlink.Route {
	object := &netlink.Route{Table: firstTable + int(r.mark), LinkIndex: r.link, Dst: netipx.PrefixIPNet(r.to)}
	if r.gateway.IsValid() {
		object.Gw = r.gateway.AsSlice()
	} else if r.to.Addr().Is4() {
		object.Scope = netlink.SCOPE_LINK
	}
	return object
}

func (r route) String() string { return fmt.Sprintf("%s in table %d", r.to, firstTable+r.mark) }

func (r rule) object() *netlink.Rule {
	object := netlink.NewRule()
	object.Family, object.Priority, object.Table = r.family, rulePriority, firstTable+int(r.mark)
	object.Mark, object.Mask = r.mark, new(uint32(MarkMask))
	return object
}

func (r rule) String() string { return fmt.Sprintf("for table %d", firstTable+r.mark) }

func observe() (routes []route, rules []rule, _ error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		found, err := netlink.RouteListFiltered(family, &netlink.Route{}, netlink.RT_FILTER_TABLE)
		if err != nil {
			return nil, nil, fmt.Errorf("list the routes: %w", err)
		}
		for _, r := range found {
			if mark, ours := markOf(r.Table); ours && r.Dst != nil {
				to, _ := netipx.FromStdIPNet(r.Dst)
				gateway, _ := netipx.FromStdIP(r.Gw)
				routes = append(routes, route{mark, r.LinkIndex, to, gateway})
			}
		}
		foundRules, err := netlink.RuleList(family)
		// A host without IPv6 has no rules of that family.
		if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, nil, fmt.Errorf("list the routing rules: %w", err)
		}
		for _, r := range foundRules {
			if mark, ours := markOf(r.Table); ours && r.Priority == rulePriority {
				rules = append(rules, rule{mark, family})
			}
		}
	}
	return routes, rules, nil
}

// Sync changes what differs, and returns each interface's mark. An interface
// keeps its mark, also across a restart, because its routes show which it has.
func (t *Tables) Sync(segments []Segment) (map[string]uint32, error) {
	liveRoutes, liveRules, err := observe()
	if err != nil {
		return t.marks, err
	}
	links := map[string]int{}
	var errs []error
	for _, segment := range segments {
		if device, err := net.InterfaceByName(segment.Interface); err == nil {
			links[segment.Interface] = device.Index
			errs = append(errs, t.loosenReversePath(segment.Interface))
		}
	}
	t.marks = chooseMarks(links, t.marks, liveRoutes)

	var routes []route
	var rules []rule
	for _, segment := range segments {
		if mark, found := t.marks[segment.Interface]; found {
			routes = append(routes, segment.routes(mark, links[segment.Interface])...)
			for _, gateway := range segment.Gateways {
				rules = append(rules, rule{mark, familyOf(gateway)})
			}
		}
	}
	// A route is replaced before its predecessor is deleted, which is then gone already.
	errs = append(errs,
		apply(t, loadbalancer.Create, "route", routes, liveRoutes, netlink.RouteReplace),
		apply(t, loadbalancer.Create, "routing rule", rules, liveRules, netlink.RuleAdd),
		apply(t, loadbalancer.Delete, "routing rule", liveRules, rules, netlink.RuleDel),
		apply(t, loadbalancer.Delete, "route", liveRoutes, routes, netlink.RouteDel))
	return t.marks, errors.Join(errs...)
}

func (s Segment) routes(mark uint32, link int) (routes []route) {
	for _, subnet := range s.Subnets {
		routes = append(routes, route{mark: mark, link: link, to: subnet})
	}
	for _, gateway := range s.Gateways {
		routes = append(routes, route{mark, link, netip.PrefixFrom(gateway, 0).Masked(), gateway})
	}
	return routes
}

// chooseMarks gives each interface the mark that it has, or else the lowest that is free.
func chooseMarks(links map[string]int, before map[string]uint32, live []route) map[string]uint32 {
	marks, taken := map[string]uint32{}, map[uint32]bool{0: true}
	names := slices.Sorted(maps.Keys(links))
	for _, name := range names {
		mark := before[name]
		if at := slices.IndexFunc(live, func(r route) bool { return r.link == links[name] }); at >= 0 && mark == 0 {
			mark = live[at].mark
		}
		if !taken[mark] {
			marks[name], taken[mark] = mark, true
		}
	}
	for _, name := range names {
		for mark := uint32(1); mark <= MarkMask && marks[name] == 0; mark++ {
			if !taken[mark] {
				marks[name], taken[mark] = mark, true
			}
		}
	}
	return marks
}

// apply calls change for each of the items that is not among the others.
func apply[O any, T interface {
	comparable
	fmt.Stringer
	object() O
}](t *Tables, verb loadbalancer.Verb, kind string, items, others []T, change func(O) error) error {
	var errs []error
	for _, item := range items {
		if slices.Contains(others, item) {
			continue
		}
		switch err := change(item.object()); {
		case err == nil:
			t.OnStep(Step{Verb: verb, Kind: kind, Name: item.String()})
		case !errors.Is(err, unix.ESRCH):
			errs = append(errs, fmt.Errorf("%s the %s %s: %w", verb, kind, item, err))
		}
	}
	return errors.Join(errs...)
}

// loosenReversePath lets an interface receive from clients whom the main table reaches through another.
func (t *Tables) loosenReversePath(link string) error {
	path := func(name string) string { return filepath.Join(t.SysctlDir, "ipv4/conf", name, "rp_filter") }
	own, _ := os.ReadFile(path(link)) // What cannot be read cannot be set either.
	all, _ := os.ReadFile(path("all"))
	// The kernel goes by the higher of the two, and 1 is strict.
	if max(strings.TrimSpace(string(own)), strings.TrimSpace(string(all))) != "1" {
		return nil
	}
	if err := os.WriteFile(path(link), []byte("2"), 0); err != nil {
		return fmt.Errorf("set rp_filter of %s to 2: %w", link, err)
	}
	t.OnStep(Step{Verb: loadbalancer.Update, Kind: "sysctl", Name: "net/ipv4/conf/" + link + "/rp_filter"})
	return nil
}
