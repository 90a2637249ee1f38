package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

// The usual answers.
const (
	accepted = "Accepted"
	refused  = "Refused"
	notReady = "Refused as not ready"
)

const (
	schemeExternal = "EXTERNAL"
	schemeInternal = "INTERNAL"
	sharedPurpose  = "SHARED_LOADBALANCER_VIP"
	// slow is in the name of each resource whose operations a check must overlap. PrepareFake slows those down.
	slow = "slow"
)

// A trial is one attempt at a reading. It keeps its first failure, after which
// its methods do nothing, so that a check reads as its steps alone.
type trial struct {
	*Suite
	ctx context.Context
	// stem begins the name of each of its resources.
	stem string
	made int
	// ipv6Subnetwork has the access type that the reading asks for.
	ipv6Subnetwork string

	err error
	// detail is the API's own words for the answer.
	detail string
	conns  []*connection
}

// fail records why the trial has no answer, unless err is nil.
func (t *trial) fail(err error) {
	if t.err == nil {
		t.err = err
	}
}

// name returns a new name.
func (t *trial) name(suffix ...string) string {
	t.made++
	return strings.Join(append([]string{t.stem, strconv.Itoa(t.made)}, suffix...), "-")
}

// A write is a request that has not been sent.
type write struct {
	method, path string
	body         json.Marshaler
	// link is the URL of the resource that an insert makes.
	link string
}

func insert(collection, name string, body json.Marshaler) write {
	return write{http.MethodPost, collection, body, linkBase + collection + "/" + name}
}

func action(link, verb string, body json.Marshaler) write {
	return write{method: http.MethodPost, path: link + "/" + verb, body: body}
}

func patch(link string, body json.Marshaler) write {
	return write{method: http.MethodPatch, path: link, body: body}
}

func deletion(link string) write { return write{method: http.MethodDelete, path: link} }

// start sends a write that must be accepted, and does not wait for its operation.
func (t *trial) start(w write) *compute.Operation {
	if t.err == nil {
		op, err := call[*compute.Operation](t.ctx, t.cloud, w.method, w.path, w.body)
		if err == nil {
			return op
		}
		t.fail(fmt.Errorf("prepare: %w", err))
	}
	return &compute.Operation{Status: operationDone}
}

// do carries out a write that must succeed, and returns the URL of what it has made.
func (t *trial) do(w write) string {
	if err := t.cloud.await(t.ctx, t.start(w)); err != nil {
		t.fail(fmt.Errorf("prepare: %w", err))
	}
	return w.link
}

// try carries out a write that the API may refuse.
func (t *trial) try(w write) outcome {
	if t.err != nil {
		return outcome{}
	}
	return t.judge(t.cloud.write(t.ctx, w.method, w.path, w.body))
}

// tryGet is try for a read.
func (t *trial) tryGet(path string) outcome {
	_, err := get[struct{}](t.ctx, t.cloud, path)
	return t.judge(err)
}

func (t *trial) judge(err error) outcome {
	refusal := refusalIn(err)
	if refusal == nil {
		t.fail(err)
	} else {
		t.detail = refusal.Error()
	}
	return outcome{refusal}
}

// read returns a resource that must exist.
func read[T any](t *trial, link string) (resource T) {
	if t.err == nil {
		var err error
		resource, err = get[T](t.ctx, t.cloud, link)
		t.fail(err)
	}
	return resource
}

// during asks a question while an operation runs, and then waits for that to end.
func (t *trial) during(op *compute.Operation, ask func() string) string {
	answer := ask()
	t.checkRunning(op)
	t.fail(t.cloud.await(t.ctx, op))
	return answer
}

func (t *trial) checkRunning(op *compute.Operation) {
	if read[compute.Operation](t, op.SelfLink).Status == operationDone {
		t.fail(errTooQuick)
	}
}

var errTooQuick = errors.New("the operation ended before the check could overlap it")

// tryDuring sends a write while an operation runs.
func (t *trial) tryDuring(op *compute.Operation, w write) outcome {
	var second *compute.Operation
	var err error
	t.during(op, func() string {
		second, err = call[*compute.Operation](t.ctx, t.cloud, w.method, w.path, w.body)
		return ""
	})
	if err == nil {
		err = t.cloud.await(t.ctx, second)
	}
	return t.judge(err)
}

// An outcome is what came of a request. Its refusal is nil if that was accepted.
type outcome struct{ refusal *apiError }

func (o outcome) ok() bool { return o.refusal == nil }

func (o outcome) verdict() string { return either(o.ok(), accepted, refused) }

// withStatus is the verdict for a reading in which the kind of refusal matters.
func (o outcome) withStatus() string {
	switch {
	case o.ok():
		return accepted
	case strings.EqualFold(strings.ReplaceAll(o.refusal.reason, "_", ""), "resourceNotReady"):
		return notReady
	default:
		return fmt.Sprintf("%s with %d", refused, o.refusal.status)
	}
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// ipOf returns the IP of an address or a rule, or the start of its IPv6 range.
func (t *trial) ipOf(link string) netip.Addr {
	found := read[struct{ Address, IPAddress string }](t, link)
	ip, err := netip.ParseAddr(found.Address + strings.TrimSuffix(found.IPAddress, "/96"))
	t.fail(err)
	return ip
}
