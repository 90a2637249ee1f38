package cloudapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
)

// Class is what an error means for the caller, whichever way it arrived.
type Class string

// The classes of error.
const (
	// NotFound: the resource, or one that it refers to, does not exist.
	NotFound Class = "not_found"
	// Conflict: the name, IP or member is taken.
	Conflict Class = "conflict"
	// InUse: another resource still refers to this one.
	InUse Class = "in_use"
	// Stale: the fingerprint is out of date.
	Stale Class = "stale"
	// Throttled: too many calls or operations for now.
	Throttled Class = "throttled"
	// Transient: worth repeating. A write may or may not have been applied.
	Transient Class = "transient"
	// Quota: a resource quota is used up.
	Quota Class = "quota"
	// Forbidden: a permission is missing, or an organisation policy objects.
	Forbidden Class = "forbidden"
	// Invalid: the request is refused for what it says.
	Invalid Class = "invalid"
)

// Error is a failed call or operation.
type Error struct {
	Class Class
	// Method is the API method, as in "firewalls.insert".
	Method string
	// Message is the server's text, which names any quota or permission.
	Message string
	cause   error
}

func (e *Error) Error() string { return e.Method + ": " + e.Message }

// Unwrap returns the client library's error, if there was one.
func (e *Error) Unwrap() error { return e.cause }

// ClassOf returns the class of the first API error in err, or "" without one.
func ClassOf(err error) Class {
	if apiErr, ok := errors.AsType[*Error](err); ok {
		return apiErr.Class
	}
	return ""
}

func (c Class) retryable() bool { return c == Transient || c == Throttled }

// callError turns whatever a call returned into an Error. The end of the
// caller's own context is passed on as it is.
func callError(ctx context.Context, method string, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%s: %w", method, context.Cause(ctx))
	}
	httpErr, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return &Error{Class: Transient, Method: method, Message: err.Error(), cause: err}
	}
	var reasons, messages []string
	for _, item := range httpErr.Errors {
		reasons, messages = append(reasons, item.Reason), append(messages, item.Message)
	}
	for _, detail := range httpErr.Details {
		if fields, ok := detail.(map[string]any); ok {
			reason, _ := fields["reason"].(string)
			reasons = append(reasons, reason)
		}
	}
	message := summary(httpErr.Code, append(messages, httpErr.Message))
	return &Error{Class: classify(httpErr.Code, reasons, message), Method: method, Message: message, cause: err}
}

// operationError returns the failure inside a finished operation, or nil.
func operationError(method string, op *compute.Operation) error {
	if op.Error == nil && op.HttpErrorStatusCode < http.StatusBadRequest {
		return nil
	}
	var reasons, messages []string
	if op.Error != nil {
		for _, item := range op.Error.Errors {
			reasons, messages = append(reasons, item.Code), append(messages, item.Message)
			for _, detail := range item.ErrorDetails {
				if detail.ErrorInfo != nil {
					reasons = append(reasons, detail.ErrorInfo.Reason)
				}
			}
		}
	}
	status := int(op.HttpErrorStatusCode)
	message := summary(status, messages)
	return &Error{Class: classify(status, reasons, message), Method: method, Message: message}
}

func summary(status int, messages []string) string {
	var distinct []string
	for _, message := range messages {
		if message != "" && !slices.Contains(distinct, message) {
			distinct = append(distinct, message)
		}
	}
	if len(distinct) == 0 {
		return fmt.Sprintf("HTTP %d %s", status, http.StatusText(status))
	}
	return strings.Join(distinct, "; ")
}

// classify is the one place that reads reasons. They go before the status,
// because 403 stands for rate limits, quotas and permissions alike.
func classify(status int, reasons []string, message string) Class {
	// Replies spell a reason in camel case, operations in upper snake case.
	for i, reason := range reasons {
		reasons[i] = strings.ToLower(strings.ReplaceAll(reason, "_", ""))
	}
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(reasons, func(reason string) bool { return slices.Contains(wanted, reason) })
	}
	switch {
	case status == http.StatusTooManyRequests,
		has("ratelimitexceeded", "userratelimitexceeded", "resourceoperationrateexceeded",
			"concurrentoperationsquotaexceeded"):
		return Throttled
	case has("quotaexceeded"):
		return Quota
	case has("resourcenotready", "internalerror", "backenderror"),
		status >= http.StatusInternalServerError, status == http.StatusRequestTimeout,
		// A token that has just expired says nothing about permissions.
		status == http.StatusUnauthorized:
		return Transient
	case has("resourceinusebyanotherresource"):
		return InUse
	case status == http.StatusConflict, has("memberalreadyexists"):
		return Conflict
	case status == http.StatusNotFound:
		return NotFound
	case status == http.StatusForbidden,
		// An organisation policy has the status and reason of a stale fingerprint.
		status == http.StatusPreconditionFailed && strings.Contains(message, "constraints/"):
		return Forbidden
	case status == http.StatusPreconditionFailed:
		return Stale
	default:
		return Invalid
	}
}
