package fake

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
)

// delivery says how an error reaches the caller of a write.
type delivery int

const (
	inReply     delivery = iota
	inEither             // Options.ErrorsInOperations decides
	inOperation          // the write is accepted and its operation fails
)

// Reasons that more than one error has.
const (
	reasonNotFound      = "notFound"
	reasonAlreadyExists = "alreadyExists"
	reasonInvalid       = "invalid"
	reasonRateLimit     = "rateLimitExceeded"
	reasonBackendError  = "backendError"
)

// apiError is a refusal, which can be rendered as an HTTP reply or inside an operation.
type apiError struct {
	status   int
	reason   string
	message  string
	delivery delivery
	info     string // the reason of a google.rpc.ErrorInfo detail
	quota    *compute.QuotaExceededInfo
}

func (e *apiError) Error() string { return e.message }

func refusal(status int, reason, format string, args ...any) *apiError {
	return &apiError{status: status, reason: reason, message: fmt.Sprintf(format, args...)}
}

func (e *apiError) delivered(d delivery) *apiError {
	e.delivery = d
	return e
}

func asAPIError(err error) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	return refusal(http.StatusInternalServerError, reasonBackendError, "%v", err)
}

func errNotFound(r ref) error {
	return refusal(http.StatusNotFound, reasonNotFound, "The resource '%s' was not found", r)
}

func errAlreadyExists(r ref) error {
	return refusal(http.StatusConflict, reasonAlreadyExists, "The resource '%s' already exists", r)
}

func errNotReady(r ref) error {
	return refusal(http.StatusBadRequest, "resourceNotReady", "The resource '%s' is not ready", r)
}

func errInUse(noun string, r, user ref) error {
	return refusal(http.StatusBadRequest, "resourceInUseByAnotherResource",
		"The %s resource '%s' is already being used by '%s'", noun, r, user).delivered(inEither)
}

func errAlreadyMember(vm, group ref) error {
	return refusal(http.StatusBadRequest, "memberAlreadyExists",
		"The resource '%s' is already a member of '%s'.", vm, group)
}

func errWrongSubnetwork(vm ref, expected, actual string) error {
	return refusal(http.StatusBadRequest, "wrongSubnetwork",
		"Resource '%s' is expected to be in the subnetwork '%s' but is in the subnetwork '%s'.",
		vm, refOf(expected), refOf(actual))
}

func errInvalid[V any](field string, value V, why string) *apiError {
	return refusal(http.StatusBadRequest, reasonInvalid, "Invalid value for field '%s': '%v'. %s", field, value, why)
}

func errUnknownZone(zone string) error {
	return errInvalid("zone", zone, "Unknown zone.")
}

func errImmutable(field string) error {
	return refusal(http.StatusBadRequest, reasonInvalid,
		"Invalid value for field 'resource.%s'. The field cannot be changed.", field)
}

func errTooMany(field string, count, limit int) error {
	return errInvalid(field, count, fmt.Sprintf("At most %d values are allowed.", limit))
}

func errCrossProject(field, reference string) error {
	return errInvalid(field, reference, "Cross-project references are not allowed for this resource.")
}

func errNotModelled[V any](field string, value V) error {
	return errInvalid(field, value, "The fake does not model this.")
}

func errFingerprint() error {
	return refusal(http.StatusPreconditionFailed, "conditionNotMet", "Invalid fingerprint.")
}

func errBadJSON(err error) error {
	return refusal(http.StatusBadRequest, "parseError", "Invalid JSON payload received: %v", err)
}

func errClosed() error {
	return refusal(http.StatusServiceUnavailable, reasonBackendError, "The fake is closed.")
}

func checkEnum(field, value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return errInvalid(field, value, fmt.Sprintf("Must be one of %q.", allowed))
	}
	return nil
}

func checkRange(field string, value, lowest, highest int64) error {
	if value < lowest || value > highest {
		return errInvalid(field, value, fmt.Sprintf("Must be between %d and %d.", lowest, highest))
	}
	return nil
}

func checkRatio(field string, value float64) error {
	if value < 0 || value > 1 {
		return errInvalid(field, value, "Must be between 0.0 and 1.0.")
	}
	return nil
}

func checkCount[T any](field string, list []T, limit int) error {
	if len(list) > limit {
		return errTooMany(field, len(list), limit)
	}
	return nil
}

func checkName(field, name string) error {
	if !validName.MatchString(name) {
		return errInvalid(field, name, "Must be a match of regex '"+validName.String()+"'")
	}
	return nil
}

type errorReply struct {
	Error errorBody `json:"error"`
}

type errorBody struct {
	Code    int           `json:"code"`
	Message string        `json:"message"`
	Errors  []errorItem   `json:"errors"`
	Details []errorDetail `json:"details"`
}

type errorItem struct {
	Message      string `json:"message"`
	Domain       string `json:"domain"`
	Reason       string `json:"reason"`
	Location     string `json:"location"`
	LocationType string `json:"locationType"`
}

type errorDetail struct {
	Type   string `json:"@type"`
	Reason string `json:"reason"`
	Domain string `json:"domain"`
}

func (e *apiError) reply() *errorReply {
	item := errorItem{Message: e.message, Domain: global, Reason: e.reason}
	if e.reason == reasonRateLimit || e.quota != nil {
		item.Domain = "usageLimits"
	}
	if e.status == http.StatusPreconditionFailed {
		item.Location, item.LocationType = "If-Match", "header"
	}
	body := errorBody{Code: e.status, Message: e.message, Errors: []errorItem{item}}
	if e.info != "" {
		body.Details = []errorDetail{
			{Type: "type.googleapis.com/google.rpc.ErrorInfo", Reason: e.info, Domain: "compute.googleapis.com"},
		}
	}
	return &errorReply{Error: body}
}

var wordBoundary = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func snakeCase(camel string) string {
	return strings.ToLower(wordBoundary.ReplaceAllString(camel, "${1}_${2}"))
}

// recordIn marks a finished operation as failed.
func (e *apiError) recordIn(op *compute.Operation) {
	item := &compute.OperationErrorErrors{Code: strings.ToUpper(snakeCase(e.reason)), Message: e.message}
	if e.reason == reasonNotFound || e.reason == reasonAlreadyExists {
		item.Code = "RESOURCE_" + item.Code
	}
	if e.quota != nil {
		item.ErrorDetails = []*compute.OperationErrorErrorsErrorDetails{{QuotaInfo: e.quota}}
	}
	op.Error = &compute.OperationError{Errors: []*compute.OperationErrorErrors{item}}
	op.HttpErrorStatusCode = int64(e.status)
	op.HttpErrorMessage = strings.ToUpper(http.StatusText(e.status))
}
