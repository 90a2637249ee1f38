package allocator

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// The annotations of other load balancers that are honoured. Of each kind, the first that is set wins.
var (
	foreignAddressKeys = []string{
		"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs",
		"kube-vip.io/loadbalancerIPs", "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips",
	}
	foreignPoolKeys    = []string{"metallb.io/address-pool", "metallb.universe.tf/address-pool"}
	foreignSharingKeys = []string{"metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"}

	foreignPrefixes = []string{
		"metallb.io/", "metallb.universe.tf/", "kube-vip.io/", "lbipam.cilium.io/", "io.cilium/lb-ipam-",
	}
	// foreignRecords are written by those load balancers, and ask for nothing.
	foreignRecords = []string{
		"metallb.io/ip-allocated-from-pool", "metallb.universe.tf/ip-allocated-from-pool", "kube-vip.io/vipHost",
	}
)

// setting is an annotation that is set. The zero value is none.
type setting struct{ key, value string }

func (r *request) ignore(format string, args ...any) {
	// Clipped, because copies of a request share the list.
	r.notices = append(slices.Clip(r.notices), loadbalancer.Noticef(loadbalancer.ReasonSettingIgnored, format, args...))
}

// readForeign reads the annotations of other load balancers. Those that can move a Service wait for honourForeign.
func (r *request) readForeign(annotations map[string]string) {
	r.foreignAddresses = r.firstOf(annotations, foreignAddressKeys, canonicalAddresses)
	r.foreignPool = r.firstOf(annotations, append([]string{record.AnnotationPool}, foreignPoolKeys...), strings.ToLower)
	if r.pool != "" {
		r.foreignPool = setting{}
	}
	sharingKeys := append([]string{record.AnnotationSharingKey}, foreignSharingKeys...)
	r.sharingKey = r.firstOf(annotations, sharingKeys, func(key string) string { return key }).value

	known := slices.Concat(foreignAddressKeys, foreignPoolKeys, foreignSharingKeys, foreignRecords)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		isForeign := slices.ContainsFunc(foreignPrefixes, func(p string) bool { return strings.HasPrefix(key, p) })
		if isForeign && !slices.Contains(known, key) {
			r.ignore("annotation %s is another load balancer's, and has no effect here", key)
		}
	}
}

// firstOf returns the first of some annotations that is set, and notes the later ones that differ from it.
func (r *request) firstOf(annotations map[string]string, keys []string, canonical func(string) string) (first setting) {
	for _, key := range keys {
		switch value := canonical(strings.TrimSpace(annotations[key])); {
		case value == "":
		case first.key == "":
			first = setting{key, value}
		case value != first.value:
			r.ignore("annotation %s differs from %s, which wins: remove one", key, first.key)
		}
	}
	return first
}

// canonicalAddresses spells equal lists alike. It leaves what is no address for readAddresses to refuse.
func canonicalAddresses(list string) string {
	words := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for i, word := range words {
		if addr, err := netip.ParseAddr(word); err == nil {
			words[i] = addr.String()
		}
	}
	return strings.Join(slices.Sorted(slices.Values(words)), ",")
}

// honourForeign adds what other load balancers' annotations ask for. Earlier releases ignored them, so they
// do not move a Service that has addresses, unless it allows that or they have been honoured before.
func (as *allocations) honourForeign(pc poolConfig, r request) (request, error) {
	if r.foreignAddresses.key == "" && r.foreignPool.key == "" {
		return r, nil
	}
	merged, err := r.withForeign(pc.cfg)
	old := as.byService[r.uid]
	moves := slices.ContainsFunc(old.Addresses, func(addr netip.Addr) bool {
		family := familyOf(addr)
		return as.kept(pc, r, family) == addr && (err != nil || as.kept(pc, merged, family) != addr)
	})
	if !moves || old.ForeignAnnotations || r.mayMove {
		return merged, err
	}
	if err != nil {
		r.ignore("%v. The Service keeps %s", err, old.Addresses)
	} else {
		r.ignore("annotation %s would move the Service off %s, and waits for annotation %s: allowed",
			cmp.Or(r.foreignAddresses.key, r.foreignPool.key), old.Addresses, record.AnnotationInterruptions)
	}
	return r, nil
}

// withForeign merges the foreign annotations into a request, in so far as ours leave room for them.
func (r request) withForeign(cfg *config.Config) (request, error) {
	r.honoursForeign = true
	if name := r.foreignPool.value; name != "" {
		elsewhere := func(addr netip.Addr) bool { return cfg.PoolOf(addr).Name != name }
		if slices.ContainsFunc(slices.Collect(maps.Values(r.addresses)), elsewhere) {
			r.ignore("annotation %s names a pool that lacks the Service's own choice of address, which wins",
				r.foreignPool.key)
		} else {
			r.pool, r.poolKey = name, r.foreignPool.key
		}
	}
	key := r.foreignAddresses.key
	theirs := request{families: r.families, addresses: map[v1.IPFamily]netip.Addr{}}
	if err := theirs.readAddresses("annotation "+key, r.foreignAddresses.value); err != nil {
		if len(r.addresses) == 0 {
			return r, err
		}
		r.ignore("%v", err)
		return r, nil
	}
	r.addresses = maps.Clone(r.addresses)
	for _, addr := range slices.SortedFunc(maps.Values(theirs.addresses), netip.Addr.Compare) {
		switch own, named := r.addresses[familyOf(addr)]; {
		case named && own != addr:
			r.ignore("annotation %s has %s, but the Service also asks for %s, which wins", key, addr, own)
		case r.poolKey == record.AnnotationPool && r.pool != "" && cfg.PoolOf(addr).Name != r.pool:
			r.ignore("annotation %s has %s, which is not in the pool of %s, which wins", key, addr, r.poolKey)
		default:
			r.addresses[familyOf(addr)] = addr
		}
	}
	return r, nil
}
