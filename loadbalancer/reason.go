package loadbalancer

import (
	"fmt"
	"slices"
	"strings"
)

// ConditionInSync is the condition that says whether a balancer is as its
// Service asks, and if not, why.
const ConditionInSync = "holdfast-lb.io/InSync"

// ConditionServing is the condition that says whether traffic to a Service's
// addresses reaches a back end, and if not, why.
const ConditionServing = "holdfast-lb.io/Serving"

// Reason is the reason of an Event or a condition. The comments below are the
// source of the reference in docs/.
type Reason string

// Reasons for steps that were applied.
const (
	// ReasonCreated (Normal) reports a resource that was created, with its fields.
	ReasonCreated Reason = "Created"
	// ReasonUpdated (Normal) reports a resource that was changed in place, with
	// the fields that differed.
	ReasonUpdated Reason = "Updated"
	// ReasonDeleted (Normal) reports a resource that was deleted, and why.
	ReasonDeleted Reason = "Deleted"
	// ReasonAwaited (Normal) reports the end of a bounded wait for health checks.
	ReasonAwaited Reason = "Awaited"
	// ReasonAssigned (Normal) reports the addresses that a Service got from a pool.
	ReasonAssigned Reason = "Assigned"
	// ReasonDriftRepaired (Normal) reports a step that the periodic check took.
	// If it recurs, find out what else edits the resource.
	ReasonDriftRepaired Reason = "DriftRepaired"
)

// Reasons for things worth knowing about a Service that is served.
const (
	// ReasonInSync (condition) says that the balancer is as the Service asks.
	ReasonInSync Reason = "InSync"
	// ReasonSyncing (condition) says that an edit or a repair is being applied.
	ReasonSyncing Reason = "Syncing"
	// ReasonPortStillForwarded (Normal) says that a removed port is closed in the
	// firewall but still forwarded. Make sure that no other allow rule admits it.
	ReasonPortStillForwarded Reason = "PortStillForwarded"
	// ReasonInterrupting (Warning) comes before a step that stops wanted traffic.
	// Set the interruptions annotation to never to refuse such steps.
	ReasonInterrupting Reason = "Interrupting"
	// ReasonIPLost (Warning) says that the published IP is gone and a new one is
	// taken. Update DNS records and allow lists.
	ReasonIPLost Reason = "IPLost"
	// ReasonEphemeralIP (Warning) says that the address quota refused a
	// reservation, so the IP lasts only as long as its rule. Raise the quota.
	ReasonEphemeralIP Reason = "EphemeralIP"
	// ReasonSettingIgnored (Warning) names a field or annotation that has no
	// effect. Correct or remove it.
	ReasonSettingIgnored Reason = "SettingIgnored"
	// ReasonAddressNotKept (Warning) says that the Service names an IP which is Holdfast's
	// reservation, and is released with the Service. Set the keep-address annotation.
	ReasonAddressNotKept Reason = "AddressNotKept"
	// ReasonRollbackUnsafe (Normal) marks an edit whose result the upstream provider would
	// rebuild or trip over. Run holdfast plan --rollback before going back to it.
	ReasonRollbackUnsafe Reason = "RollbackUnsafe"
	// ReasonMoving (Normal) comes before a balancer moves to another backend. Google
	// does not promise that open connections survive that.
	ReasonMoving Reason = "Moving"
	// ReasonFamilyClosed (Warning) says that the source ranges have no range of one of the
	// Service's IP families, so that it admits no client. Add one, or drop the family.
	ReasonFamilyClosed Reason = "FamilyClosed"
	// ReasonLeftToIngressGCE (Warning) says that an annotation or a setting leaves the
	// Service to ingress-gce, which has not taken it. Run ingress-gce, or remove the setting.
	ReasonLeftToIngressGCE Reason = "LeftToIngressGCE"
	// ReasonPreviousIP (Warning) names the IP of a deleted Service of the same name,
	// as after a restore from a backup. Set spec.loadBalancerIP to claim it.
	ReasonPreviousIP Reason = "PreviousIP"
	// ReasonClusterIDRecovered (Warning) says that ConfigMap ingress-uid was missing,
	// and was made again with the ID in the balancers' resources. Find out what deleted it.
	ReasonClusterIDRecovered Reason = "ClusterIDRecovered"
	// ReasonNodesLeftOut (Warning) names nodes that get no traffic, and the cause: no
	// VM is found, it lacks the firewall's tags, its zone fails, or the API refuses it.
	ReasonNodesLeftOut Reason = "NodesLeftOut"
	// ReasonManualChange (Warning) carries the gcloud command for a firewall
	// change that the Shared VPC host project denied. Have its administrator run it.
	ReasonManualChange Reason = "LoadBalancerManualChange"
)

// Reasons why a Service is not in sync. Its balancer keeps serving as it was.
const (
	// ReasonInvalidService (Warning) names a field or annotation that cannot be
	// served, and what to write instead.
	ReasonInvalidService Reason = "InvalidService"
	// ReasonAddressUnavailable (Warning) says why the requested IP cannot be used.
	// Reserve it, or ask for another.
	ReasonAddressUnavailable Reason = "AddressUnavailable"
	// ReasonPortClash (Warning) names the Service that already has a wanted port
	// on a shared IP. Change the port or the IP.
	ReasonPortClash Reason = "PortClash"
	// ReasonInterruptionRefused (Warning) says that an edit needs an interruption
	// which the Service forbids. Undo the edit, or lift the annotation.
	ReasonInterruptionRefused Reason = "InterruptionRefused"
	// ReasonRollbackRefused (Warning) says that rollback-safe mode forbids the shape
	// that the Service asks for. Undo the edit, or lift the setting.
	ReasonRollbackRefused Reason = "RollbackRefused"
	// ReasonForeignTarget (Warning) says that someone has pointed a forwarding rule at
	// their own backend service. Set the interruptions annotation to allowed to have it replaced.
	ReasonForeignTarget Reason = "ForeignTarget"
	// ReasonNoNodeTags (Warning) says that a firewall has nothing to target, or would
	// cut off nodes that serve. Add a node, or correct node-tags in gce.conf.
	ReasonNoNodeTags Reason = "NoNodeTags"
	// ReasonPoolExhausted (Warning) says that no pool has a free address for the
	// Service. It gets the next one that is freed or added.
	ReasonPoolExhausted Reason = "PoolExhausted"
	// ReasonQuotaExceeded (Warning) names the quota that is used up. Raise it.
	ReasonQuotaExceeded Reason = "QuotaExceeded"
	// ReasonPermissionDenied (Warning) names the missing permission or the
	// organisation policy. Grant it.
	ReasonPermissionDenied Reason = "PermissionDenied"
	// ReasonCloudError (Warning) carries an error that outlasted its retries. The
	// controller keeps trying.
	ReasonCloudError Reason = "CloudError"
	// ReasonStatusContested (Warning) says that another controller keeps rewriting the
	// Service's status, and that Holdfast has stopped restoring it. Stop that controller.
	ReasonStatusContested Reason = "StatusContested"
	// ReasonTakingOver (condition) says that another controller assigned the Service's
	// addresses, and that its status stays as it is until a director holds them.
	ReasonTakingOver Reason = "TakingOver"
	// ReasonPaused (Normal) says that the paused annotation, or that key of gce.conf,
	// stops every write. Remove it to resume.
	ReasonPaused Reason = "Paused"
)

// Reasons of ConditionServing.
const (
	// ReasonServing (Normal) says that a node passes the health check, or on bare
	// metal that a director holds each address of the Service and has a back end for it.
	ReasonServing Reason = "Serving"
	// ReasonNoDirector (Warning) says that no director holds an address of the
	// Service, and why each does not.
	ReasonNoDirector Reason = "NoDirector"
	// ReasonNoBackends (Warning) says that no node passes the health check, or on
	// bare metal that the directors have no ready pod to send the Service's traffic to.
	ReasonNoBackends Reason = "NoBackends"
	// ReasonNoAnswer (Warning) says that connections reach a director, but that
	// none of the Service's pods answers them.
	ReasonNoAnswer Reason = "NoAnswer"
)

// Warns reports whether an Event with this reason is a Warning.
func (r Reason) Warns() bool {
	switch r {
	case ReasonCreated, ReasonUpdated, ReasonDeleted, ReasonAwaited, ReasonAssigned, ReasonDriftRepaired,
		ReasonInSync, ReasonSyncing, ReasonPortStillForwarded, ReasonPaused, ReasonServing, ReasonRollbackUnsafe,
		ReasonMoving, ReasonTakingOver:
		return false
	default:
		return true
	}
}

// Notice is something to tell the Service's owner.
type Notice struct {
	Reason  Reason
	Message string
}

// maxQuoted bounds a user's value in a message, since an annotation can have 256 kB.
const maxQuoted = 200

// Noticef formats a Notice. It cuts a long value that is quoted with %q.
func Noticef(reason Reason, format string, args ...any) Notice {
	args = slices.Clone(args)
	for i, arg := range args {
		if text, isText := arg.(string); isText && len(text) > maxQuoted {
			args[i] = longText(text)
		}
	}
	return Notice{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// longText stays whole under other verbs, because a printed command must.
type longText string

func (t longText) Format(state fmt.State, verb rune) {
	text := string(t)
	if verb == 'q' {
		text = strings.ToValidUTF8(text[:maxQuoted], "") + "…"
	}
	fmt.Fprintf(state, fmt.FormatString(state, verb), text)
}

// RefusalError is a Service that cannot be served as it is written. It is
// known before any write, and trying again does not help until something changes.
type RefusalError struct{ Notice }

func (e *RefusalError) Error() string { return e.Message }

// Refusef formats a RefusalError.
func Refusef(reason Reason, format string, args ...any) error {
	return &RefusalError{Noticef(reason, format, args...)}
}
