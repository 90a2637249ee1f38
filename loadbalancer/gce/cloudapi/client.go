// Package cloudapi makes Compute API calls dependable: it paces and retries
// them, gives each write a request ID, waits for operations and classifies
// errors. Build a call with Client.Compute, and run it with Read, Pages or Write.
package cloudapi

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/sleep"
)

const (
	// maxFailures bounds the retries of one call; they take about a minute.
	// Being throttled is no failure, and only patience bounds that.
	maxFailures = 8
	patience    = time.Hour
	// attemptTimeout outlasts the two minutes for which the server holds a wait.
	attemptTimeout = 150 * time.Second
	// A caller with a retry limit can do without the answer, so a call that hangs is given up sooner.
	impatientRead, impatientWrite = 20 * time.Second, 5 * time.Second
	concurrentCalls               = 100
)

// Limits caps the use of the project's API quota. Zero means no limit.
type Limits struct {
	// ReadsPerMinute includes waits for operations.
	ReadsPerMinute  int
	WritesPerMinute int
	// Operations is how many may be in flight at once.
	Operations int
}

// DefaultLimits leaves a part of a typical project's quota to its other users.
func DefaultLimits() Limits {
	return Limits{ReadsPerMinute: 1200, WritesPerMinute: 1200, Operations: 400}
}

// Options configures a Client.
type Options struct {
	// HTTPClient carries the credentials.
	HTTPClient *http.Client
	// Endpoint is the API's base URL with its trailing slash; "" is Google's.
	Endpoint  string
	UserAgent string
	Limits    Limits
	// OnCall, if set, hears of every attempt. The class is "" for a success.
	OnCall func(method string, failure Class)
	// BeforeWrite, if set, is asked just before each attempt of a write. An error
	// ends the write. It is how a process that no longer leads is stopped.
	BeforeWrite func() error
	// GuardWrite, if set, is given each attempt of a write, and either sends it or returns
	// an error that ends the write. It is how an exiting process knows which writes are in flight.
	GuardWrite func(send func() error) error
}

// Client is safe for concurrent use. Share one, so that its limits hold.
type Client struct {
	// Compute builds calls. Do not call their Do method.
	Compute *compute.Service

	reads, writes, waits *throttle
	// lists is for those of operations, whose throttling must not pause other reads.
	lists       *throttle
	operations  *limit
	polls       polls
	onCall      func(string, Class)
	beforeWrite func() error
	guardWrite  func(func() error) error
}

// New returns a Client. It makes no call.
func New(ctx context.Context, opts Options) (*Client, error) {
	clientOptions := []option.ClientOption{option.WithHTTPClient(opts.HTTPClient)}
	if opts.Endpoint != "" {
		clientOptions = append(clientOptions, option.WithEndpoint(opts.Endpoint))
	}
	service, err := compute.NewService(ctx, clientOptions...)
	if err != nil {
		return nil, fmt.Errorf("create the Compute client: %w", err)
	}
	service.UserAgent = opts.UserAgent

	readRate := perMinute(opts.Limits.ReadsPerMinute)
	return &Client{
		Compute:     service,
		reads:       newThrottle(readRate, concurrentCalls),
		writes:      newThrottle(perMinute(opts.Limits.WritesPerMinute), concurrentCalls),
		waits:       newThrottle(readRate, 0),
		lists:       newThrottle(readRate, 0),
		polls:       polls{next: map[Link]*poll{}, running: map[Link]int{}},
		operations:  newLimit(opts.Limits.Operations),
		onCall:      opts.OnCall,
		beforeWrite: opts.BeforeWrite,
		guardWrite:  opts.GuardWrite,
	}, nil
}

// Call is any generated call of type C that returns a T.
type Call[C, T any] interface {
	Context(ctx context.Context) C
	Do(opts ...googleapi.CallOption) (T, error)
}

// Read runs a call that changes nothing, and retries it while that may help.
func Read[C Call[C, T], T any](ctx context.Context, c *Client, call C) (T, error) {
	return retried(ctx, c, c.reads, call)
}

// Pages reads a list to its end. It fails if the server says that a page is
// incomplete, so a nil result proves that what was not visited is absent.
// A field mask must select nextPageToken and warning.
func Pages[C interface {
	Call[C, *P]
	PageToken(token string) C
}, P any](ctx context.Context, c *Client, call C, visit func(*P)) error {
	for {
		page, err := Read(ctx, c, call)
		if err != nil {
			return err
		}
		// The generated lists share these fields, but no interface.
		envelope := reflect.ValueOf(page).Elem()
		if warning := envelope.FieldByName("Warning"); !warning.IsNil() {
			if code := warning.Elem().FieldByName("Code").String(); code == "UNREACHABLE" || code == "PARTIAL_SUCCESS" {
				return &Error{Class: Transient, Method: methodOf[C](), Message: "the list is incomplete: " + code}
			}
		}
		visit(page)
		token := envelope.FieldByName("NextPageToken").String()
		if token == "" {
			return nil
		}
		call = call.PageToken(token)
	}
}

func retried[C Call[C, T], T any](ctx context.Context, c *Client, g *throttle, call C) (T, error) {
	var result T
	var earlier error
	err := retry(ctx, Class.retryable, func(ctx context.Context) (err error) {
		result, err = attempt(ctx, c, g, call)
		if ClassOf(err) == Transient {
			earlier = err
		}
		return err
	})
	if g == c.writes && err != nil && ClassOf(err) == "" && earlier != nil {
		// A precondition stopped the retries, but an earlier attempt may have arrived.
		err = fmt.Errorf("%w; %w", err, ErrUnconfirmed)
	}
	return result, err
}

func attempt[C Call[C, T], T any](ctx context.Context, c *Client, g *throttle, call C) (T, error) {
	var result T
	method := methodOf[C]()
	precondition := func() error {
		if g != c.writes {
			return nil
		}
		if err := apicall.CheckPrecondition(ctx); err != nil || c.beforeWrite == nil {
			return err
		}
		return c.beforeWrite()
	}
	send := func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, c.timeout(ctx, g))
		defer cancel()
		var err error
		result, err = call.Context(attemptCtx).Do()
		if err != nil {
			err = callError(ctx, method, err)
		}
		if c.onCall != nil && ctx.Err() == nil {
			c.onCall(method, ClassOf(err))
		}
		return err
	}
	err := g.pass(ctx, precondition, func() error {
		if g == c.writes && c.guardWrite != nil {
			return c.guardWrite(send)
		}
		return send()
	})
	return result, err
}

func (c *Client) timeout(ctx context.Context, g *throttle) time.Duration {
	switch _, limited := apicall.RetryLimit(ctx); {
	case limited && g == c.reads:
		return impatientRead
	case limited && g == c.writes:
		return impatientWrite
	default:
		return attemptTimeout
	}
}

func retry(ctx context.Context, retryable func(Class) bool, try func(context.Context) error) error {
	began := time.Now()
	for failures := 0; ; {
		err := try(ctx)
		class := ClassOf(err)
		if !retryable(class) || failures+1 >= maxFailures || time.Since(began) > patience {
			return err
		}
		delay := backoff(failures)
		if limit, limited := apicall.RetryLimit(ctx); limited && class == Transient && time.Since(began)+delay > limit {
			return err
		}
		if cancelled := sleep.OrErr(ctx, delay); cancelled != nil {
			return fmt.Errorf("wait to retry: %w, after: %w", cancelled, err)
		}
		if class != Throttled {
			failures++
		}
	}
}

var callTypeName = regexp.MustCompile(
	`^(\w+?s)((?:Get|List|Aggregated|Insert|Delete|Patch|Update|Set|Add|Remove|Wait)\w*)Call$`)

// methodOf derives "targetPools.addInstance" from TargetPoolsAddInstanceCall,
// so that no name is typed by hand.
func methodOf[C any]() string {
	name := reflect.TypeFor[C]().Elem().Name()
	parts := callTypeName.FindStringSubmatch(name)
	if parts == nil {
		return name
	}
	lowerFirst := func(word string) string { return strings.ToLower(word[:1]) + word[1:] }
	return lowerFirst(parts[1]) + "." + lowerFirst(parts[2])
}
