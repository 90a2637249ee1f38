package model

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Backend is the shape of a balancer behind its forwarding rules.
type Backend string

// The shapes.
const (
	// Classic is the upstream provider's: a target pool, or a backend service on instance groups.
	Classic Backend = "classic"
	// EndpointGroups is a backend service on network endpoint groups.
	EndpointGroups Backend = "endpoint-groups"
)

// Valid reports whether this is one of the shapes.
func (b Backend) Valid() bool { return b == Classic || b == EndpointGroups }

// EndpointGroup is a zonal network endpoint group of type GCE_VM_IP.
type EndpointGroup struct {
	Zone, Name string
	Owner      Owner
	Subnetwork cloudapi.Link `diff:"subnetwork"`
	// Members is sorted.
	Members []VM `diff:"instances"`
	// Unread says that Members may be wrong. A list of groups shows only how many there are.
	Unread bool
	// IPs holds the members' IPs, as far as they are known.
	IPs map[VM]netip.Addr
}

// Key implements Resource.
func (g EndpointGroup) Key() Key { return Key{Kind: KindEndpointGroup, Zone: g.Zone, Name: g.Name} }

// EndpointGroup is the Service's group for the VMs of one zone and subnetwork.
func (b Base) EndpointGroup(zone, subnetwork string) Key {
	hash := sha256.Sum256([]byte(subnetwork))
	return Key{Kind: KindEndpointGroup, Zone: zone, Name: fmt.Sprintf("%s-%x", b, hash[:hashDigits/2])}
}

// ExternalBackend is the backend service of an external balancer. A backend
// service cannot change its scheme, so its name is not an internal one's.
func (b Base) ExternalBackend() Key { return Key{Kind: KindBackendService, Name: string(b) + "-ext"} }

// ShowsEndpointGroups reports whether only a balancer on endpoint groups has such a resource.
func ShowsEndpointGroups(resource Resource) bool {
	backend, _ := resource.(BackendService)
	kind := resource.Key().Kind
	return kind == KindEndpointGroup || kind == KindRegionHealthCheck || backend.External ||
		backend.Has(KindEndpointGroup)
}

// backendRecord is a backend service's description.
type backendRecord struct {
	Owner
	Managed []string `json:"holdfast-lb.io/settings,omitempty"`
}

// ParseManaged returns the settings that a backend service's description records.
func ParseManaged(description string) []string {
	var record backendRecord
	if json.Unmarshal([]byte(description), &record) != nil {
		return nil
	}
	return Set(record.Managed)
}

// Record returns the backend service's description with its present Managed.
func (b BackendService) Record() string {
	if b.Description == "" && len(b.Managed) == 0 {
		return ""
	}
	text, _ := json.Marshal(backendRecord{ParseOwner(b.Description), b.Managed}) //nolint:errchkjson // Strings encode.
	return string(text)
}
