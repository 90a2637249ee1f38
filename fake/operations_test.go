package fake_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

const requestID = "11111111-2222-3333-4444-555555555555"

// inBubble runs a test on virtual time, which also proves that nothing outlives Close.
func inBubble(t *testing.T, opts fake.Options, test func(*harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(start(t, opts)) })
}

func TestOperationsTakeEffectWhenTheyFinish(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: 3 * time.Minute}, func(h *harness) {
		op := get(h, h.insertPool("web"))
		fails(h, h.TargetPools.Get(project, region, "web"), "404 notFound")
		h.refuse(h.insertPool("web"), "409 alreadyExists")
		h.refuse(h.insertRule(poolRule("web", "", "TCP", "80")), "400 resourceNotReady")
		equal(h, h.wait(op).Status, "RUNNING")
		equal(h, h.wait(op).Status, "DONE")
		equal(h, get(h, h.TargetPools.Get(project, region, "web")).Id, op.TargetId)

		get(h, h.addToPool("web", "a"))
		h.refuse(h.addToPool("web", "b"), "400 resourceNotReady")
		fails(h, h.GlobalOperations.Get(project, op.Name), "404 notFound")
	})
}

func TestRunningOperationsCanBeListed(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: time.Second}, func(h *harness) {
		h.do(h.insertPool("done"))
		op := get(h, h.insertPool("web"))
		list := get(h, h.GlobalOperations.AggregatedList(project).Filter("status ne DONE"))
		equal(h, len(list.Items), 1)
		running := list.Items["regions/"+region].Operations
		equal(h, len(running), 1)
		equal(h, running[0].Name, op.Name)
		equal(h, len(get(h, h.GlobalOperations.AggregatedList(project)).Items["regions/"+region].Operations), 2)
	})
}

func TestOperationsAreCheckedAgainWhenTheyFinish(t *testing.T) {
	opts := fake.Options{OperationLatency: time.Second, Quotas: map[fake.Quota]int{fake.QuotaTargetPools: 1}}
	inBubble(t, opts, func(h *harness) {
		get(h, h.insertPool("first"))
		time.Sleep(time.Millisecond)
		h.refuse(h.insertPool("second"),
			"operation 403 QUOTA_EXCEEDED: Quota 'TARGET_POOLS' exceeded. Limit: 1.0 in region us-central1.")
		h.refuse(h.insertPool("second"), "403 quotaExceeded")
		h.cloud.SetQuota(fake.QuotaTargetPools, -1)
		h.do(h.insertPool("second"))
	})
}

func TestAddressQuotasAreSeparate(t *testing.T) {
	h := start(t, fake.Options{Quotas: map[fake.Quota]int{fake.QuotaAddresses: 0}})
	h.refuse(h.insertAddress(&compute.Address{Name: "vip"}), "STATIC_ADDRESSES")
	h.do(h.insertAddress(&compute.Address{Name: "vip", AddressType: "INTERNAL", Subnetwork: subnetURL}))
}

func TestEarlyWait(t *testing.T) {
	h := start(t, fake.Options{EarlyWait: true})
	op := get(h, h.insertPool("web"))
	h.cloud.Settle()
	equal(h, []string{h.wait(op).Status, h.wait(op).Status}, []string{"RUNNING", "DONE"})
}

func TestLostReplyIsReplayed(t *testing.T) {
	h := start(t, fake.Options{})
	h.cloud.Intercept(func(fake.Call) *fake.Fault { return &fake.Fault{LoseReply: true} })
	insert := h.insertPool("web").RequestId(requestID)
	if _, err := insert.Do(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %v, want a cut connection", err)
	}
	h.cloud.Intercept(nil)
	h.cloud.Settle()
	equal(h, len(h.cloud.Dump().TargetPools), 1)
	equal(h, get(h, insert).ClientOperationId, requestID)
	h.refuse(h.insertPool("other").RequestId("00000000-0000-0000-0000-000000000000"), "requestId")
}

func TestFaults(t *testing.T) {
	h := start(t, fake.Options{})
	for want, fault := range map[string]fake.Fault{
		"429 rateLimitExceeded: slow":       {Status: 429, Reason: "rateLimitExceeded", Message: "slow"},
		"503 backendError":                  {},
		"operation 400 RESOURCE_NOT_READY:": {Status: 400, Reason: "resourceNotReady", InOperation: true},
	} {
		h.cloud.Intercept(func(c fake.Call) *fake.Fault {
			if c.Kind != fake.Write {
				return nil
			}
			return &fault
		})
		h.refuse(h.insertPool("web"), want)
	}
	equal(h, h.cloud.Dump().TargetPools, nil)
}

func TestCancelledWriteStillHappens(t *testing.T) {
	inBubble(t, fake.Options{CallLatency: time.Second, OperationLatency: time.Second}, func(h *harness) {
		ctx, cancel := context.WithCancel(h.t.Context())
		h.cloud.Intercept(func(fake.Call) *fake.Fault {
			cancel()
			return nil
		})
		fails(h, h.insertPool("web").Context(ctx), "context canceled")
		h.cloud.Settle()
		equal(h, len(h.cloud.Dump().TargetPools), 1)
	})
}

func TestBlockedInterceptorDoesNotHoldTheCaller(t *testing.T) {
	inBubble(t, fake.Options{}, func(h *harness) {
		release := make(chan struct{})
		defer close(release)
		h.cloud.Intercept(func(fake.Call) *fake.Fault {
			<-release
			return nil
		})
		ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
		defer cancel()
		fails(h, h.insertPool("web").Context(ctx), "deadline exceeded")
	})
}

func TestOnChangeSeesEachWriteAlone(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: time.Second}, func(h *harness) {
		var sizes []int
		h.cloud.OnChange(func(fake.Call) {
			time.Sleep(time.Second)
			sizes = append(sizes, len(h.cloud.Dump().TargetPools))
		})
		for _, name := range numbered("p%d", 3) {
			get(h, h.insertPool(name))
		}
		h.cloud.Settle()
		equal(h, sizes, []int{1, 2, 3})
	})
}

func TestCalls(t *testing.T) {
	inBubble(t, fake.Options{}, func(h *harness) {
		const scope = "projects/acme/regions/us-central1/"
		op := h.wait(get(h, h.insertPool("web").RequestId(requestID)))
		get(h, h.RegionBackendServices.List(project, region))
		fails(h, h.Addresses.Get(project, region, "vip"), "404")
		now := time.Now()
		equal(h, h.cloud.Calls(), []fake.Call{
			{
				Method:    "targetPools.insert",
				Resource:  scope + "targetPools/web",
				Kind:      fake.Write,
				RequestID: requestID,
				Status:    200,
				Time:      now,
			},
			{
				Method:   "regionOperations.wait",
				Resource: scope + "operations/" + op.Name,
				Kind:     fake.Wait,
				Status:   200,
				Time:     now,
			},
			{
				Method:   "regionBackendServices.list",
				Resource: scope + "backendServices",
				Kind:     fake.Read,
				Status:   200,
				Time:     now,
			},
			{Method: "addresses.get", Resource: scope + "addresses/vip", Kind: fake.Read, Status: 404, Time: now},
		})
	})
}

func TestRateLimits(t *testing.T) {
	opts := fake.Options{ReadsPerMinute: 1, WritesPerMinute: 2, ConcurrentOperations: 1, OperationLatency: time.Second}
	inBubble(t, opts, func(h *harness) {
		get(h, h.Zones.List(project))
		fails(h, h.Zones.List(project), "403 rateLimitExceeded")
		get(h, h.insertPool("a"))
		h.refuse(h.insertPool("b"), "concurrent operations")
		h.cloud.Settle()
		h.refuse(h.insertPool("b"), "Write requests per minute")
		time.Sleep(time.Minute)
		h.do(h.insertPool("b"))
	})
}

func TestCloseAbandonsOperations(t *testing.T) {
	inBubble(t, fake.Options{OperationLatency: time.Hour}, func(h *harness) {
		get(h, h.insertPool("web"))
		h.cloud.Close()
		h.cloud.Settle()
		equal(h, h.cloud.Dump().TargetPools, nil)
		fails(h, h.Zones.List(project), "503")
	})
}
