package inventory

import (
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

const (
	unmanagedLabel = "components.gke.io/gke-unmanaged-node"

	// vmFields selects what newVM reads.
	vmFields = "name,status,machineType,tags/items,networkInterfaces(subnetwork,networkIP,accessConfigs(natIP)," +
		"aliasIpRanges,ipv6Address,ipv6AccessType,ipv6AccessConfigs(externalIpv6))"
)

var providerIDPattern = regexp.MustCompile(`^gce://([^/]+)/([^/]+)/([^/.][^/]*)$`)

// ID identifies a VM.
type ID struct{ Project, Zone, Name string }

// String returns the ID as a Node's provider ID.
func (id ID) String() string { return "gce://" + id.Project + "/" + id.Zone + "/" + id.Name }

// Link returns the VM's link.
func (id ID) Link() cloudapi.Link {
	return cloudapi.Link{Project: id.Project, Scope: "zones/" + id.Zone, Collection: "instances", Name: id.Name}
}

func parseProviderID(text string) (ID, error) {
	parts := providerIDPattern.FindStringSubmatch(text)
	if parts == nil {
		return ID{}, fmt.Errorf("the provider ID %q is not gce://PROJECT/ZONE/NAME", text)
	}
	return ID{Project: parts[1], Zone: parts[2], Name: shortName(parts[3])}, nil
}

// VMName returns the name of a Node's VM.
func VMName(node *v1.Node) string {
	if id, err := parseProviderID(node.Spec.ProviderID); err == nil {
		return id.Name
	}
	return shortName(node.Name)
}

// shortName drops the domain, since a Node may go by its VM's full host name.
func shortName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

// RegionOf returns the region of a zone.
func RegionOf(zone string) string { return zone[:max(0, strings.LastIndex(zone, "-"))] }

// Unmanaged reports whether a Node is labelled as someone else's to look after.
func Unmanaged(node *v1.Node) bool { return node.Labels[unmanagedLabel] == "true" }

// VM is what the controllers need to know of an instance. Do not change its slices.
type VM struct {
	ID          ID
	MachineType string
	// Stopped is false while a VM is still stopping, when its disks are in use.
	Stopped    bool
	Tags       []string
	Interfaces []Interface
}

// Interface is a VM's network interface. An address that it lacks is zero.
type Interface struct {
	Subnetwork cloudapi.Link
	Internal   netip.Addr
	External   []netip.Addr
	// IPv6 is the first address of the interface's /96.
	IPv6    netip.Addr
	Aliases []Alias
}

// Alias is a range that GCE delivers to a VM without a route.
type Alias struct {
	Range netip.Prefix
	// RangeName names the subnetwork's secondary range that it comes from.
	RangeName string
}

func newVM(project, zone string, instance *compute.Instance) VM {
	vm := VM{
		ID:          ID{Project: project, Zone: zone, Name: instance.Name},
		MachineType: path.Base(instance.MachineType),
		Stopped:     instance.Status == "TERMINATED" || instance.Status == "STOPPED" || instance.Status == "SUSPENDED",
	}
	if instance.Tags != nil {
		vm.Tags = instance.Tags.Items
	}
	for _, nic := range instance.NetworkInterfaces {
		vm.Interfaces = append(vm.Interfaces, newInterface(nic))
	}
	return vm
}

func newInterface(nic *compute.NetworkInterface) Interface {
	parsed := Interface{Internal: addrOrZero(nic.NetworkIP), IPv6: addrOrZero(nic.Ipv6Address)}
	parsed.Subnetwork, _ = cloudapi.ParseLink(nic.Subnetwork) // A legacy network has none.
	for _, access := range nic.AccessConfigs {
		// A stopped VM keeps its access config, but not its ephemeral IP.
		if ip := addrOrZero(access.NatIP); ip.IsValid() {
			parsed.External = append(parsed.External, ip)
		}
	}
	if n := len(nic.Ipv6AccessConfigs); !parsed.IPv6.IsValid() && nic.Ipv6AccessType == "EXTERNAL" && n > 0 {
		parsed.IPv6 = addrOrZero(nic.Ipv6AccessConfigs[n-1].ExternalIpv6)
	}
	for _, alias := range nic.AliasIpRanges {
		if cidr, err := netip.ParsePrefix(alias.IpCidrRange); err == nil {
			parsed.Aliases = append(parsed.Aliases, Alias{Range: cidr.Masked(), RangeName: alias.SubnetworkRangeName})
		}
	}
	return parsed
}

func addrOrZero(text string) netip.Addr {
	addr, _ := netip.ParseAddr(text)
	return addr
}
