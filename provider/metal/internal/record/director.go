package record

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/holdfast-lb/holdfast/internal/metal/bird"
	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
	"github.com/holdfast-lb/holdfast/loadbalancer/vrrp"
)

// Each agent keeps a Lease with this label, and its Director in this annotation.
const (
	DirectorLabel      = "holdfast-lb.io/director"
	DirectorAnnotation = "holdfast-lb.io/status"
)

// Director is what an agent observes on its node. Agents of the first release omit the fields after Problems.
type Director struct {
	Node        string        `json:"node"`
	Maintenance bool          `json:"maintenance,omitempty"`
	Instances   []vrrp.Status `json:"instances"`
	Draining    []ipvs.Drain  `json:"draining,omitempty"`
	Problems    []string      `json:"problems,omitempty"`
	// Withdrawing says what about its Node makes the director give up its VIPs.
	Withdrawing string `json:"withdrawing,omitempty"`
	// WithoutBackends names the Services that the kernel here has no destination
	// for, and Unanswered those of whose destinations none answers. Both are sorted.
	WithoutBackends []string `json:"withoutBackends,omitempty"`
	Unanswered      []string `json:"unanswered,omitempty"`
	// UnicastSource and UnicastPeers are the source and destinations of the VRRP adverts for Services.
	UnicastSource netip.Addr   `json:"unicastSource,omitzero"`
	UnicastPeers  []netip.Addr `json:"unicastPeers,omitempty"`
	// DataPlane takes new connections; if it is empty, that is IPVS. LeavingPlane is still finishing its own.
	DataPlane    dataplane.Kind `json:"dataPlane,omitempty"`
	LeavingPlane dataplane.Kind `json:"leavingPlane,omitempty"`
	// Replication is where the other directors get this one's connections.
	Replication netip.AddrPort `json:"replication,omitzero"`
	// UnreachableNodes names, for each Service with PolicyLocal, the nodes with pods that get no packets from here.
	UnreachableNodes map[string][]string `json:"unreachableNodes,omitempty"`
	// RecordVersion is Version2 if the agent reads ConditionAssignedV2.
	RecordVersion int `json:"recordVersion,omitempty"`
	// Favoured names the instances whose favourite director this is.
	Favoured []string `json:"favoured,omitempty"`
	// Standby holds the addresses in StageStandby that the director is ready to hold, and Vacant those of them
	// for which it hears no other host answer. OffSegment holds those on a segment that it lacks.
	OffSegment []netip.Addr `json:"offSegment,omitempty"`
	Standby    []netip.Addr `json:"standby,omitempty"`
	Vacant     []netip.Addr `json:"vacant,omitempty"`
	// Sessions are those of BGP. Unannounced names the Services of BGP pools that none of them carries.
	Sessions    []bird.Session `json:"bgpSessions,omitempty"`
	Unannounced []string       `json:"unannounced,omitempty"`
}

// Version2 is the RecordVersion of this release.
const Version2 = 2

// Held returns the VIPs of the instances that the node is master of.
func (d Director) Held() []netip.Addr {
	var vips []netip.Addr
	for _, instance := range d.Instances {
		if instance.State == vrrp.Master {
			vips = append(vips, instance.VIPs...)
		}
	}
	return vips
}

// Report is a director's Lease.
type Report struct {
	Director
	Renewed, Expires time.Time
}

// Silent reports whether the agent has stopped renewing the Lease. Its node may be serving still.
func (r Report) Silent(now time.Time) bool { return now.After(r.Expires) }

// NewLeaseFactory returns a factory whose informer of Leases has only those of directors.
func NewLeaseFactory(client kubernetes.Interface, namespace string) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace),
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.LabelSelector = DirectorLabel }))
}

// ReadLeaseSpec returns a report with only the node's name and the Lease's times.
func ReadLeaseSpec(lease *coordinationv1.Lease) Report {
	var r Report
	r.Node = ptr.Deref(lease.Spec.HolderIdentity, lease.Name)
	r.Renewed = ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
	r.Expires = r.Renewed.Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second)
	return r
}

// ReadLease parses a director's Lease. If that fails, the error is in the report's Problems.
func ReadLease(lease *coordinationv1.Lease) Report {
	var director Director
	if err := json.Unmarshal([]byte(lease.Annotations[DirectorAnnotation]), &director); err != nil {
		director = Director{Problems: []string{"its status cannot be read: " + err.Error()}}
	}
	r := ReadLeaseSpec(lease)
	director.Node = r.Node
	r.Director = director
	return r
}

// ReadLeases returns the reports, sorted by node.
func ReadLeases(leases []*coordinationv1.Lease) []Report {
	reports := make([]Report, len(leases))
	for i, lease := range leases {
		reports[i] = ReadLease(lease)
	}
	slices.SortStableFunc(reports, func(a, b Report) int { return strings.Compare(a.Node, b.Node) })
	return reports
}
