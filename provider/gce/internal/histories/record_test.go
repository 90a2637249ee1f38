package histories

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-lb/holdfast/fake"
)

// A record is what the checks remember of one Service, by UID, even after it is gone.
type record struct {
	name string
	uid  types.UID
	// base is part of the name of each of the Service's own resources.
	base string
	// service is nil once the Service is gone.
	service *v1.Service
	wishes  []*wish
	// ips are those that it has named or published.
	ips      []string
	warnings []*v1.Event
	// recentRules are those that it has had since it was last seen in sync, by ID.
	recentRules map[uint64]*rule

	promises    map[fake.Flow]*promise
	connections []*connection
	// previousIP is what its predecessor had, if it was restored without a word of that.
	previousIP string

	// These say what has happened since the Service was last seen in sync.
	edited, announced, changedAffinity, changedBackend, tampered bool
	// everGroups says that it has asked for endpoint groups.
	everGroups bool

	// calmAt is when the faults of its resources can no longer hold it up.
	calmAt time.Time
	// repairedBy is when tampering must have been noticed and repaired.
	repairedBy time.Time
	// unguarded says that it gave up its balancer without a finalizer, so that only
	// the running controller knows. If that one dies, the balancer may stay as an orphan.
	unguarded, mayBeOrphan bool
}

func (r *record) owns(name string) bool { return strings.Contains(name, r.base) }

// stem is in the names of the firewalls for an IP.
func (r *record) stem(ip string) string {
	if isIPv6(ip) {
		return r.base + "-v6"
	}
	return r.base
}

func (r *record) wish() *wish { return r.wishes[len(r.wishes)-1] }

// wishesSince returns the wishes that were current at any moment from then on.
func (r *record) wishesSince(t time.Time) []*wish {
	first := len(r.wishes) - 1
	for first > 0 && !r.wishes[first].since.Before(t) {
		first--
	}
	return r.wishes[first:]
}

func (r *record) hasForwarded(ip string, p port) bool {
	for _, recent := range r.recentRules {
		if recent.IPAddress == ip && forwards(recent, p) {
			return true
		}
	}
	return false
}

func (r *record) String() string { return r.name + " (" + r.base[:9] + ")" }

func (h *history) recordOf(uid types.UID) *record {
	return find(h.records, func(r *record) bool { return r.uid == uid })
}

func (h *history) ownerOf(resource string) *record {
	return find(h.records, func(r *record) bool { return r.owns(resource) })
}

func (h *history) newRecord(service *v1.Service) *record {
	rec := &record{
		name: service.Name, uid: service.UID, base: "a" + strings.ReplaceAll(string(service.UID), "-", "")[:31],
		wishes: []*wish{{}}, promises: map[fake.Flow]*promise{}, recentRules: map[uint64]*rule{},
	}
	h.records = append(h.records, rec)
	return rec
}

// onService hears of each version of a Service that the API server stores.
func (h *history) onService(service *v1.Service, gone bool) {
	rec := h.recordOf(service.UID)
	rec.service = service
	if gone {
		rec.service = nil
	}
	old, next := rec.wish(), wishOf(service)
	for _, ip := range append(publishedIPs(service), next.ip) {
		if ip != "" && !slices.Contains(rec.ips, ip) {
			rec.ips = append(rec.ips, ip)
		}
	}
	if old.String() != next.String() {
		h.logf("%s asks for %s", rec, next)
		rec.wishes, rec.edited = append(rec.wishes, next), true
		rec.changedAffinity = rec.changedAffinity || old.sticky != next.sticky
		rec.changedBackend = rec.changedBackend || old.groups != next.groups
		if next.groups {
			rec.everGroups, h.draining = true, defaultDraining
		}
		if !next.wanted || next.ip != "" {
			rec.previousIP = ""
		}
	}
	h.makePromises(rec)
}

func (h *history) onEvent(event *v1.Event) {
	rec := h.recordOf(event.InvolvedObject.UID)
	if rec == nil || event.Source.Component == "service-controller" {
		return
	}
	if event.Type == v1.EventTypeWarning {
		h.logf("  %s: Warning %s: %s", rec.name, event.Reason, event.Message)
		rec.warnings = append(rec.warnings, event)
	}
	rec.announced = rec.announced || event.Reason == "Interrupting"
	if event.Reason == "DriftRepaired" && !h.everTampered && h.faultsEnd.IsZero() {
		h.failf("drift was reported where there was none", "%s: %s", rec, event.Message)
	}
}

// wasWarned reports whether a Warning has had a text in its message. An empty reason matches all.
func (r *record) wasWarned(reason, text string) bool {
	return slices.ContainsFunc(r.warnings, func(e *v1.Event) bool {
		return (reason == "" || e.Reason == reason) && strings.Contains(e.Message, text)
	})
}
