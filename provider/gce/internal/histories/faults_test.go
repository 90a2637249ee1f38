package histories

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/fake"
)

func forbidden() fake.Fault { return fake.Fault{Status: http.StatusForbidden, Reason: "forbidden"} }

// injectPassingFaults makes one call in five fail, for a while.
func (h *history) injectPassingFaults() {
	faults := []fake.Fault{
		{LoseReply: true},
		{Status: http.StatusInternalServerError},
		{Status: http.StatusServiceUnavailable, InOperation: true},
		{Status: http.StatusTooManyRequests, Reason: "tooManyRequests"},
		{Status: http.StatusForbidden, Reason: "rateLimitExceeded"},
		{Status: http.StatusForbidden, Reason: "rateLimitExceeded", InOperation: true},
		{Status: http.StatusBadRequest, Reason: "resourceNotReady"},
		{Status: http.StatusBadRequest, Reason: "resourceNotReady", InOperation: true},
		forbidden(),
	}
	end := time.Now().Add(h.upTo(driftInterval + h.operations(10)))
	h.move(func() {
		h.logf("passing faults until %.3f", h.clock(end))
		h.faultsEnd, h.calmAt = latest(h.faultsEnd, end), latest(h.calmAt, end.Add(retryTime))
	})
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(h.dice.Uint64(), 0))
	h.cloud.Intercept(func(call fake.Call) *fake.Fault {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().After(end) || dice.IntN(5) > 0 {
			return nil
		}
		fault := faults[dice.IntN(len(faults))]
		// Under Shared VPC, a denied firewall is left to the host's administrator.
		if fault == forbidden() && h.settings.sharedVPC() && call.Kind == fake.Write {
			return nil
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.logf("  fault in %s %s: %d %s, in the operation %t, reply lost %t",
			call.Method, shorten(call.Resource), fault.Status, fault.Reason, fault.InOperation, fault.LoseReply)
		return &fault
	})
}

// breakZone holds up no Service. Only the zone's members may stay as they are.
func (h *history) breakZone() {
	outage := pick(h, fake.Outage{}, fake.Outage{Hang: true}, fake.Outage{UnknownZone: true})
	outage.Zone = h.drawZone()
	h.move(func() {
		end := h.startOutage(outage)
		h.zonesBack[outage.Zone] = latest(h.zonesBack[outage.Zone], end)
	})
	h.disturbBystanders()
}

// breakService makes the calls on one Service's resources fail, or its operations slow.
func (h *history) breakService() {
	outages := []fake.Outage{
		{},
		{Kind: fake.Write, Hang: true},
		{Method: "addresses.delete", Fault: forbidden()},
		{Fault: fake.Fault{OperationLatency: 50 * time.Second}},
		{Fault: fake.Fault{OperationLatency: time.Hour}},
	}
	outage, name := pick(h, outages...), h.pickService()
	h.move(func() {
		rec := h.recordOf(h.api.services[name].UID)
		outage.Resource = "*" + rec.base + "*"
		rec.calmAt = latest(rec.calmAt, h.startOutage(outage).Add(retryTime))
	})
	// Without a change, the controller would not meet the fault.
	h.edit(name, func(s *v1.Service) { pick(h, markDeleted, h.drawEdit(), h.drawRelocation())(s) })
	h.disturbBystanders()
}

func (h *history) startOutage(outage fake.Outage) (end time.Time) {
	outage.For = time.Second + h.upTo(pick(h, h.operations(10), 3*h.syncTime(), 3*h.syncTime()))
	end = time.Now().Add(outage.For)
	h.logf("outage until %.3f: %+v", h.clock(end), outage)
	h.cloud.Break(outage)
	h.faultsEnd = latest(h.faultsEnd, end)
	return end
}

// disturbBystanders often gives other Services something to do while a fault lasts, and checks that they do it.
func (h *history) disturbBystanders() {
	if h.oneIn(3) {
		return
	}
	h.lastEdited = ""
	for range pick(h, 1, 2) {
		h.sleep(h.upTo(h.operations(6)))
		pick(h, h.editService, h.editService, h.addNode, h.removeNode, h.deleteService, h.crash)()
	}
	h.sleep(time.Until(h.leaderAt))
	h.checkBystanders()
}

// lagWatches makes the caches fall behind, while gets stay current.
func (h *history) lagWatches() {
	h.move(func() {
		l := lag{from: time.Now(), until: time.Now().Add(h.upTo(time.Minute)), delay: h.upTo(10 * time.Second)}
		h.logf("watches lag by %s until %.3f", l.delay, h.clock(l.until))
		h.lags, h.calmAt = append(h.lags, l), latest(h.calmAt, l.until.Add(l.delay))
	})
}
