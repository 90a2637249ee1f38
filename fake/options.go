package fake

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// ProjectNumber is the number of Options.Project. URLs may use it for the ID.
const ProjectNumber = 123456789012

// Options configures a Cloud. The zero value is a project without latencies or quotas.
type Options struct {
	// Project is the project's ID. The default is "acme".
	Project string
	// NetworkProject is the Shared VPC host, which holds networks, subnetworks,
	// firewalls and routes. The default is Project.
	NetworkProject string
	// Zones are the zones of the only region, whose name is derived from the
	// first. The metadata server reports the first. The default is
	// us-central1-a, -b and -c.
	Zones []string
	// DefaultTier is the project's default network tier, which an address or rule
	// gets if it names none, even an internal one. The default is "PREMIUM".
	DefaultTier string
	// DenyHostOperations answers 403 to getting, waiting for and listing the
	// operations of NetworkProject, if that is not Project. Writes there still work.
	DenyHostOperations bool
	// Seed determines IDs, fingerprints and the order of shuffled lists.
	Seed uint64

	// CallLatency delays each Compute call.
	CallLatency time.Duration
	// OperationLatency is how long an operation runs before it takes effect.
	OperationLatency time.Duration
	// ProbeDelay is how long probes take to notice a change in either direction.
	// A member that is new to a pool or backend service, or under a new health
	// check, counts as unhealthy until then.
	ProbeDelay time.Duration
	// TrafficDelay is how long traffic takes to follow a finished operation.
	TrafficDelay time.Duration
	// RemovalsAtOnce exempts from TrafficDelay the deletion of a pool or backend service, and
	// the removal of a member. Traffic that has yet to follow an earlier change then finds nothing.
	RemovalsAtOnce bool

	// PageSize caps list pages below the API's 500 items, to force paging.
	PageSize int
	// Quotas limits how many resources may exist. An absent quota is unlimited,
	// except for QuotaFilteredItems.
	Quotas map[Quota]int
	// PastOperations is how many finished operations Project has from before. They
	// are never listed, but each filtered list of operations pays for discarding them.
	PastOperations int
	// ReadsPerMinute and WritesPerMinute limit calls in each minute of the clock;
	// waiting for an operation counts as a read. ConcurrentOperations limits the
	// operations in flight. An excess gets 403, and zero is unlimited.
	ReadsPerMinute, WritesPerMinute, ConcurrentOperations int

	// ExternalRange supplies external IPs. The default is 127.64.0.0/16.
	ExternalRange netip.Prefix
	// InternalRange is a /16 whose halves are the subnetworks "default" and
	// "other". The default is 127.128.0.0/16.
	InternalRange netip.Prefix

	// RefuseInUseAddressDelete fails the deletion of an address that a rule uses.
	RefuseInUseAddressDelete bool
	// ErrorsInOperations reports in-use, conflict and quota errors inside the
	// finished operation rather than as the HTTP reply.
	ErrorsInOperations bool
	// OmitDefaultAffinity makes pools report no sessionAffinity when it is NONE.
	OmitDefaultAffinity bool
	// EarlyWait makes the first wait on each operation return at once, not DONE.
	EarlyWait bool
	// ProbeIdlePools probes pools and backend services that no rule points at.
	ProbeIdlePools bool
	// SetTargetCutsConnections cuts a rule's connections when its target
	// changes, even those whose VM is in the new target.
	SetTargetCutsConnections bool

	// AllowSetTargetFromService lets setTarget move a rule from a backend service to a pool or another service.
	AllowSetTargetFromService bool
	// AllowBackendTypeChange lets one write replace a service's instance groups by endpoint groups, or back.
	AllowBackendTypeChange bool
	// AllowL3DefaultBesidePool lets an L3_DEFAULT rule share an IP with a target pool's rule.
	AllowL3DefaultBesidePool bool
	// AllowStrongAffinity accepts enableStrongAffinity on external backend services, as in an allow-listed project.
	AllowStrongAffinity bool
	// IgnoreRepeatedAttach skips an endpoint that is attached already, rather than refuse the call.
	IgnoreRepeatedAttach bool
	// IgnoreDetachOfNonMember skips an endpoint that is not attached, rather than refuse the call.
	IgnoreDetachOfNonMember bool
	// DropDeletedEndpoints takes a deleted VM out of its endpoint groups, rather than leave it listed.
	DropDeletedEndpoints bool
	// EarlyDetach ends the operation of a detach without waiting for its endpoints to drain.
	EarlyDetach bool
	// SerialEndpointOperations refuses an attach or detach while another runs on the group, even for other VMs.
	SerialEndpointOperations bool
}

func (o Options) withDefaults() Options {
	o.Project = cmp.Or(o.Project, "acme")
	o.NetworkProject = cmp.Or(o.NetworkProject, o.Project)
	o.DefaultTier = cmp.Or(o.DefaultTier, premiumTier)
	o.Zones = slices.Clone(o.Zones)
	if len(o.Zones) == 0 {
		o.Zones = []string{"us-central1-a", "us-central1-b", "us-central1-c"}
	}
	if o.PageSize <= 0 || o.PageSize > maxPageSize {
		o.PageSize = maxPageSize
	}
	o.ExternalRange = cmp.Or(o.ExternalRange, netip.MustParsePrefix("127.64.0.0/16")).Masked()
	o.InternalRange = cmp.Or(o.InternalRange, netip.MustParsePrefix("127.128.0.0/16")).Masked()
	return o
}
