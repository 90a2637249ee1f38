package conformance

import (
	"errors"
	"net/http"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
)

const (
	firstOperation    = "The first operation"
	oneOperationFails = "One of the operations fails"
)

func operationReadings() []reading {
	slowPool := func(t *trial) write { return t.pool(compute.TargetPool{Name: t.name(slow)}) }
	return []reading{
		ask("write-during-operation", notReady, func(t *trial) string {
			pool := t.do(slowPool(t))
			first := t.start(action(pool, "addInstance", members(t.site.nodes[0].vm)))
			return t.tryDuring(first, action(pool, "addInstance", members(t.site.nodes[1].vm))).withStatus()
		}),
		ask("refer-during-insert", notReady, func(t *trial) string {
			pool := slowPool(t)
			return t.tryDuring(t.start(pool), t.poolRule(pool.link, "", 1)).withStatus()
		}),
		ask("refer-during-delete", notReady, func(t *trial) string {
			pool := t.do(slowPool(t))
			return t.tryDuring(t.start(deletion(pool)), t.poolRule(pool, "", 1)).withStatus()
		}),
		ask("get-during-insert", "Refused with 404", func(t *trial) string {
			pool := slowPool(t)
			return t.during(t.start(pool), func() string { return t.tryGet(pool.link).withStatus() })
		}),
		ask("insert-during-insert", "Refused with 409", func(t *trial) string {
			pool := slowPool(t)
			return t.tryDuring(t.start(pool), pool).withStatus()
		}),
		ask("writes-that-race", oneOperationFails, func(t *trial) string { return t.race(t.do(slowPool(t))) }),
		ask("first-wait", "When it is done", func(t *trial) string {
			op := t.start(slowPool(t))
			if op.Status == operationDone {
				t.fail(errTooQuick)
				return ""
			}
			waited := t.start(write{method: http.MethodPost, path: op.SelfLink + "/wait"})
			t.fail(t.cloud.await(t.ctx, op))
			return either(waited.Status == operationDone, "When it is done", "Earlier")
		}),
		ask("repeated-request", firstOperation, func(t *trial) string {
			pool := t.pool(compute.TargetPool{})
			return t.repeat(pool, pool, false)
		}),
		ask("repeated-id-other-request", firstOperation, func(t *trial) string {
			return t.repeat(t.pool(compute.TargetPool{}), t.pool(compute.TargetPool{}), false)
		}),
		ask("repeated-failed-request", firstOperation, func(t *trial) string {
			address, backend := t.do(t.internalAddress("")), t.emptyBackend()
			t.do(t.internalRule(backend, address, 1))
			clash := t.internalRule(backend, address, 2)
			return t.repeat(clash, clash, true)
		}),
	}
}

// race deletes a pool while a rule for it is being created.
func (t *trial) race(pool string) string {
	first := t.start(t.rule(compute.ForwardingRule{Name: t.name(slow), Target: pool, PortRange: "1"}))
	second, err := call[*compute.Operation](t.ctx, t.cloud, http.MethodDelete, pool, nil)
	t.checkRunning(first)
	inserted := t.judge(t.cloud.await(t.ctx, first))
	if !t.judge(err).ok() || t.err != nil {
		return "The deletion is refused in the reply"
	}
	deleted := t.judge(t.cloud.await(t.ctx, second))
	if inserted.ok() == deleted.ok() {
		return either(inserted.ok(), "Both succeed", "Both fail")
	}
	return oneOperationFails
}

// repeat sends two writes with one request ID, and says what the second gets.
func (t *trial) repeat(first, second write, firstFails bool) string {
	query := "?requestId=" + uuid.NewString()
	first.path += query
	original := t.start(first)
	if err := t.cloud.await(t.ctx, original); !firstFails {
		t.fail(err)
	} else if refusalIn(err) == nil {
		t.fail(errors.Join(errors.New("the first operation was not refused"), err))
	}
	if t.err != nil {
		return ""
	}
	again, err := call[*compute.Operation](t.ctx, t.cloud, second.method, second.path+query, second.body)
	if err != nil {
		return t.judge(err).withStatus()
	}
	_ = t.cloud.await(t.ctx, again) // Only its name matters.
	return either(again.Name == original.Name, firstOperation, "A new operation")
}
