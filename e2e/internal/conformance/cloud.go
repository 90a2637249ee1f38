package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	linkBase      = "https://www.googleapis.com/compute/v1/"
	operationDone = "DONE"
)

// A cloud calls the Compute API by the paths of resources, such as projects/P/global/firewalls/N.
// Unlike the controller's client it repeats nothing, since the first answer is what a check is about.
type cloud struct {
	client *http.Client
	// endpoint ends in a slash.
	endpoint string
}

// pathOf returns the path in a resource's URL.
func pathOf(link string) string { return link[max(0, strings.Index(link, "projects/")):] }

// call sends one request, whose body may be nil. The path may have a query.
func call[T any](ctx context.Context, c cloud, method, path string, body json.Marshaler) (T, error) {
	var reply T
	var text []byte
	var err error
	if body != nil {
		text, err = body.MarshalJSON()
	}
	if err != nil {
		return reply, fmt.Errorf("encode the request: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint+pathOf(path), bytes.NewReader(text))
	if err != nil {
		return reply, fmt.Errorf("build the request: %w", err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.client.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if err := googleapi.CheckResponse(response); err != nil {
		return reply, replyError(err)
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read the reply: %w", err)
	}
	return reply, nil
}

func get[T any](ctx context.Context, c cloud, path string) (T, error) {
	return call[T](ctx, c, http.MethodGet, path, nil)
}

type page[T any] struct {
	Items         []T
	NextPageToken string
}

// list reads a collection to its end. The filter may be empty.
func list[T any](ctx context.Context, c cloud, method, collection, filter string) ([]T, error) {
	var items []T
	query := url.Values{}
	if filter != "" {
		query.Set("filter", filter)
	}
	for {
		found, err := call[page[T]](ctx, c, method, collection+"?"+query.Encode(), nil)
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", collection, err)
		}
		items = append(items, found.Items...)
		if found.NextPageToken == "" {
			return items, nil
		}
		query.Set("pageToken", found.NextPageToken)
	}
}

// write sends a write, and waits for its operation.
func (c cloud) write(ctx context.Context, method, path string, body json.Marshaler) error {
	op, err := call[*compute.Operation](ctx, c, method, path, body)
	if err != nil {
		return err
	}
	return c.await(ctx, op)
}

// await returns an operation's failure, once it has finished.
func (c cloud) await(ctx context.Context, op *compute.Operation) error {
	for waits := 0; op.Status != operationDone; waits++ {
		// A wait may return at once.
		err := sleep.OrErr(ctx, time.Duration(min(waits, 10))*100*time.Millisecond)
		if err == nil {
			op, err = call[*compute.Operation](ctx, c, http.MethodPost, op.SelfLink+"/wait", nil)
		}
		if err != nil {
			return fmt.Errorf("wait for an operation: %v", err) //nolint:errorlint // It is not the write's refusal.
		}
	}
	if op.Error == nil || len(op.Error.Errors) == 0 {
		return nil
	}
	first := op.Error.Errors[0]
	return &apiError{status: int(op.HttpErrorStatusCode), reason: first.Code, message: first.Message, inOperation: true}
}

// An apiError is a failure that the API has reported, in its reply or in an operation.
type apiError struct {
	status          int
	reason, message string
	inOperation     bool
}

func (e *apiError) Error() string { return fmt.Sprintf("%d %s: %s", e.status, e.reason, e.message) }

func replyError(err error) error {
	reply, ok := errors.AsType[*googleapi.Error](err)
	if !ok {
		return err
	}
	if len(reply.Errors) == 0 {
		return &apiError{status: reply.Code, message: reply.Body}
	}
	return &apiError{status: reply.Code, reason: reply.Errors[0].Reason, message: reply.Errors[0].Message}
}

// refusalIn returns the API's refusal of a request for what it says. It returns nil for
// any other error: a missing permission, a quota or an outage answers no question.
func refusalIn(err error) *apiError {
	failure, ok := errors.AsType[*apiError](err)
	if ok && (failure.status == http.StatusBadRequest || failure.status == http.StatusNotFound ||
		failure.status == http.StatusConflict) {
		return failure
	}
	return nil
}

func isNotFound(err error) bool {
	refusal := refusalIn(err)
	return refusal != nil && refusal.status == http.StatusNotFound
}

// until calls check, with pauses, until it returns nil. If ctx ends first, the error says why check last failed.
func until(ctx context.Context, pause time.Duration, check func() error) error {
	var last error
	for {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if err := sleep.OrErr(ctx, pause); err != nil {
			return fmt.Errorf("%w: %w", err, last)
		}
	}
}
