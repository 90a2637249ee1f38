package model

import (
	"crypto/sha1" //nolint:gosec // The upstream provider's names fix the hash.
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Base is the name that a Service's own resources are derived from.
type Base string

// BasePattern matches any Base.
const BasePattern = `a[0-9a-f]{31}`

const baseLength = 32

// BaseOf returns "a" and the UID without dashes, cut to 32 characters.
func BaseOf(uid types.UID) Base {
	name := "a" + strings.ReplaceAll(string(uid), "-", "")
	return Base(name[:min(len(name), baseLength)])
}

// Base returns the Base of the Service whose resource this is by name, or "".
// A name that merely contains a Base, such as a person's copy, is not ours.
func (k Key) Base() Base {
	for _, form := range kindOf(k.Kind).names {
		rest, hasPrefix := strings.CutPrefix(k.Name, form.prefix)
		if hasPrefix && len(rest) >= baseLength && isBase(rest[:baseLength]) && form.matches(rest[baseLength:]) {
			return Base(rest[:baseLength])
		}
	}
	return ""
}

func isBase(text string) bool { return text[0] == 'a' && strings.Trim(text, "0123456789abcdef") == "" }

// Key returns the key of the resource that has the Base itself as its name.
func (b Base) Key(kind Kind) Key { return Key{Kind: kind, Name: string(b)} }

// SwapPool is the pool that serves while the usual one is replaced.
func (b Base) SwapPool() Key { return Key{Kind: KindTargetPool, Name: string(b) + "-swap"} }

// FurtherBackend is the backend service of a Service's second protocol.
func (b Base) FurtherBackend(protocol Protocol) Key {
	return Key{Kind: KindBackendService, Name: string(b) + "-" + strings.ToLower(string(protocol))}
}

// ProbeFirewall returns the firewall that admits a check's IPv4 probes.
func ProbeFirewall(check Key) Key {
	switch {
	case check.Kind == KindRegionHealthCheck:
		return Stem(check.Name).ProbeFirewall()
	case check.Kind == KindHealthCheck:
		return Key{Kind: KindFirewall, Name: check.Name + "-hc"}
	case check.Base() == "":
		return Key{Kind: KindFirewall, Name: check.Name + "-http-hc"}
	default:
		return Key{Kind: KindFirewall, Name: "k8s-" + check.Name + "-http-hc"}
	}
}

// NodeCheck is the check of that kind which Services with policy Cluster share.
func (c Config) NodeCheck(kind Kind) Key {
	return Key{Kind: kind, Name: "k8s-" + c.ClusterID + "-node"}
}

// GroupName names the cluster's instance group in every zone.
func (c Config) GroupName() string {
	if c.ClusterID == "" {
		return "k8s-ig"
	}
	return "k8s-ig--" + c.ClusterID
}

// IsClusterGroup reports whether a group of that name holds the cluster's nodes. Ask
// IsExternalGroup too before writing to it, or taking it for evidence that something is the cluster's.
func (c Config) IsClusterGroup(name string) bool {
	return c.isOwnGroup(name) || c.IsExternalGroup(name)
}

// IsExternalGroup reports whether a group of that name is someone else's, which is only ever attached as it is.
func (c Config) IsExternalGroup(name string) bool {
	return c.ExternalGroupsPrefix != "" && strings.HasPrefix(name, c.ExternalGroupsPrefix) && !c.isOwnGroup(name)
}

func (c Config) isOwnGroup(name string) bool {
	return name == c.GroupName() || c.UnmanagedGroups && strings.HasPrefix(name, c.GroupName())
}

// SharedBackend is the backend service of Services that opt in to sharing one.
func (c Config) SharedBackend(protocol Protocol, affinity Affinity) Key {
	spelled := v1.ServiceAffinityNone
	if affinity == ClientIP {
		spelled = v1.ServiceAffinityClientIP
	}
	hash := sha1.Sum([]byte(spelled)) //nolint:gosec // See the import.
	name := fmt.Sprintf("k8s-%s-internal-%s-nmv1-%x", c.ClusterID, strings.ToLower(string(protocol)), hash[:8])
	return Key{Kind: KindBackendService, Name: name}
}

// SharedKeys lists the resources that the cluster's Services can share, apart
// from instance groups.
func (c Config) SharedKeys() []Key {
	var keys []Key
	for _, kind := range []Kind{KindHealthCheck, KindHTTPHealthCheck} {
		keys = append(keys, c.NodeCheck(kind), ProbeFirewall(c.NodeCheck(kind)))
	}
	for _, protocol := range []Protocol{TCP, UDP} {
		keys = append(keys, c.SharedBackend(protocol, NoAffinity), c.SharedBackend(protocol, ClientIP))
	}
	return keys
}

// ClusterIDIn returns the cluster ID in the name of a shared check, group or backend service, or "".
func ClusterIDIn(name string) string {
	if match := sharedName.FindStringSubmatch(name); match != nil {
		return strings.Join(match[1:], "")
	}
	return ""
}

var sharedName = regexp.MustCompile(`^k8s-(?:ig--(.+)|(.+)-node|(.+)-internal-(?:tcp|udp)-nmv1-[0-9a-f]+)$`)

// Owner is what a description says about the Service that a resource serves.
// The upstream provider writes only the name.
type Owner struct {
	Service string    `json:"kubernetes.io/service-name"`
	Cluster string    `json:"holdfast-lb.io/cluster-id,omitempty"`
	UID     types.UID `json:"holdfast-lb.io/service-uid,omitempty"`
}

// ParseOwner reads a description. Any other text names no owner.
func ParseOwner(description string) Owner {
	var owner Owner
	if description == "" || json.Unmarshal([]byte(description), &owner) != nil {
		return Owner{}
	}
	return owner
}

// Description returns the owner as a resource's description.
func (o Owner) Description() string {
	text, _ := json.Marshal(o) //nolint:errchkjson // Strings always encode.
	return string(text)
}

// FirewallDescription is compared byte for byte upstream, the space included.
func FirewallDescription(service string, ip netip.Addr) string {
	return fmt.Sprintf(`{"kubernetes.io/service-name":%q, "kubernetes.io/service-ip":%q}`, service, ip)
}

// ClusterDescription describes the shared probe firewall of external balancers.
func (c Config) ClusterDescription() string {
	return fmt.Sprintf(`{"kubernetes.io/cluster-id":%q}`, c.ClusterID)
}
