package fake

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

// CallKind classifies a Compute method.
type CallKind string

// The kinds of call.
const (
	Read  CallKind = "read"  // changes nothing; getHealth and listInstances are reads
	Write CallKind = "write" // starts an operation
	Wait  CallKind = "wait"  // waits for an operation, or gets one
)

// Call is one request to the Compute API.
type Call struct {
	// Method is the discovery name without "compute.", such as "forwardingRules.insert".
	Method string `json:"method"`
	// Resource is a path such as "projects/p/regions/r/forwardingRules/n", also
	// for an insert. For a list it is the collection's path.
	Resource string `json:"resource"`
	// Kind says whether the call reads, writes or waits.
	Kind CallKind `json:"kind"`
	// RequestID is the requestId parameter, if any.
	RequestID string `json:"requestId,omitempty"`
	// Status is the HTTP status of the reply, or 0 until there is one.
	Status int `json:"status"`
	// Time is when the call arrived.
	Time time.Time `json:"time"`
}

// Fault is a failure or a delay that an interceptor or an Outage injects into a call.
type Fault struct {
	// Status is the HTTP status. The default is 503.
	Status int
	// Reason is the error's reason, such as "rateLimitExceeded", and Message its
	// text. The defaults are "backendError" and the name of the status.
	Reason, Message string
	// InOperation accepts a write, fails its operation and applies nothing. The
	// operation's UPPER_SNAKE code is derived from Reason. Other calls just fail.
	InOperation bool
	// LoseReply handles the call normally, then cuts the connection. Status is unused.
	LoseReply bool
	// Partial makes an aggregated list succeed without the first zone, or the
	// region, which it reports as unreachable. Other calls are not affected.
	Partial bool
	// CallLatency delays the call further, and OperationLatency replaces
	// Options.OperationLatency for a write. With either, the call fails only if
	// Status, Reason or InOperation is set too.
	CallLatency, OperationLatency time.Duration
}

// failure returns the error that the fault stands for, or nil.
func (f Fault) failure() *apiError {
	onlySlow := (f.CallLatency > 0 || f.OperationLatency > 0) && f.Status == 0 && f.Reason == ""
	if (f.LoseReply || f.Partial || onlySlow) && !f.InOperation {
		return nil
	}
	status := cmp.Or(f.Status, http.StatusServiceUnavailable)
	err := refusal(status, cmp.Or(f.Reason, reasonBackendError), "%s", cmp.Or(f.Message, http.StatusText(status)))
	if f.InOperation {
		err.delivery = inOperation
	}
	return err
}

// Calls returns every Compute call so far, in order of arrival.
func (c *Cloud) Calls() []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

// Intercept sets the function that is asked before each Compute call; nil
// removes it. No lock is held, so it may block, or cancel the caller. A nil
// Fault lets the call through, even if its caller has gone.
func (c *Cloud) Intercept(intercept func(Call) *Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = intercept
}

// OnChange sets the function that is called after each API write takes effect,
// before the next one does and before its operation shows DONE; nil removes it.
// It may call Dump and Route, but not Settle or Close, which would wait for it.
func (c *Cloud) OnChange(hook func(Call)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.onChange = hook
}

// logCall records a call's arrival, and returns its place in the log and the
// fault to inject, if any.
func (c *Cloud) logCall(call Call) (int, *Fault) {
	c.mu.Lock()
	index, intercept := len(c.calls), c.intercept
	c.calls = append(c.calls, call)
	c.mu.Unlock()
	if intercept == nil {
		return index, nil
	}
	return index, intercept(call)
}

func (c *Cloud) logStatus(index, status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[index].Status = status
}
