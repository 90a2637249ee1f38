package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// writeTimeout bounds a write that its sender can no longer cancel.
const writeTimeout = time.Minute

var (
	// computePath splits a path into its project, and the name and verb that may follow a collection.
	computePath = regexp.MustCompile(
		`/projects/([^/]+)/(?:global|(?:regions|zones)/[^/]+)/[^/]+(?:/([^/]+)(?:/([^/]+))?)?$`)
	// readingVerb matches the methods that are sent with POST, but change nothing.
	readingVerb = regexp.MustCompile(`^(wait|getHealth|listInstances|listNetworkEndpoints)$`)
)

// A guard lies under every client of the suite and of its controller. It lets
// reads pass, and refuses a write to anything that is not the suite's own.
type guard struct {
	prefix string
	// balancerNames returns the names that the Services in the suite's namespace give their balancers.
	balancerNames func(context.Context) ([]string, error)

	// sending is held for reading while a Compute write is on its way.
	sending sync.RWMutex

	mu       sync.Mutex
	projects []string
	// balancers keeps every name that balancerNames has returned.
	balancers []string
	writes    int
	refused   []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// allowProjects names the projects in which the suite may have resources.
func (g *guard) allowProjects(projects ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.projects = append(g.projects, projects...)
}

// learnBalancers is how the controller's resources become the suite's: it names them after their Service's UID.
func (g *guard) learnBalancers(ctx context.Context) error {
	names, err := g.balancerNames(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.balancers = slices.Compact(slices.Sorted(slices.Values(append(g.balancers, names...))))
	return err
}

// owns reports whether a resource is named after the prefix, or after one of the suite's Services.
// The prefix is also the controller's cluster ID, which covers the resources that Services share.
func (g *guard) owns(name string) bool {
	for _, lead := range []string{"k8s-ig--", "k8s-fw-", "k8s-"} {
		if rest, found := strings.CutPrefix(name, lead); found {
			name = rest
			break
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return namedAfter(name, g.prefix) ||
		slices.ContainsFunc(g.balancers, func(balancer string) bool { return namedAfter(name, balancer) })
}

func namedAfter(name, stem string) bool { return name == stem || strings.HasPrefix(name, stem+"-") }

// compute guards a transport to the Compute API.
func (g *guard) compute(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		parts := computePath.FindStringSubmatch(request.URL.Path)
		if request.Method == http.MethodGet {
			return next.RoundTrip(request)
		}
		if parts == nil || !isPlain(request) {
			return g.refuse(request, request.URL.Path)
		}
		project, name, verb := parts[1], parts[2], parts[3]
		if request.Method == http.MethodPost && readingVerb.MatchString(verb) {
			return next.RoundTrip(request)
		}
		body, err := readAndClose(request.Body)
		if err != nil {
			return nil, fmt.Errorf("read the request: %w", err)
		}
		if name == "" {
			var inserted struct{ Name string }
			_ = json.Unmarshal(body, &inserted) // Without a name it is refused.
			name = inserted.Name
		}
		if !g.owns(name) {
			if err := g.learnBalancers(request.Context()); err != nil {
				return nil, err
			}
		}
		if !g.owns(name) || !g.countWrite(project) {
			return g.refuse(request, project+"/"+name)
		}
		return g.send(next, request, body)
	})
}

// isPlain reports whether a path means to the server what it seems to.
func isPlain(request *http.Request) bool {
	return request.URL.RawPath == "" && path.Clean(request.URL.Path) == request.URL.Path
}

// countWrite reports whether the project is one of the suite's.
func (g *guard) countWrite(project string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writes++
	return slices.Contains(g.projects, project)
}

// send sees a write through even if its sender gives up, or it could arrive after the cleanup.
func (g *guard) send(next http.RoundTripper, request *http.Request, body []byte) (*http.Response, error) {
	g.sending.RLock()
	defer g.sending.RUnlock()
	if err := context.Cause(request.Context()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), writeTimeout)
	defer cancel()
	request = request.Clone(ctx)
	request.Body = http.NoBody
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	response, err := next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	reply, err := readAndClose(response.Body)
	if err != nil {
		return nil, fmt.Errorf("read the reply: %w", err)
	}
	response.Body = io.NopCloser(bytes.NewReader(reply))
	return response, nil
}

// awaitWrites returns once every write so far has been answered.
func (g *guard) awaitWrites() {
	g.sending.Lock()
	defer g.sending.Unlock()
}

// kubernetes guards a transport to an API server whose URL has that path.
func (g *guard) kubernetes(serverPath string, next http.RoundTripper) http.RoundTripper {
	own := regexp.MustCompile("^" + regexp.QuoteMeta(strings.TrimSuffix(serverPath, "/")) +
		`/(api|apis/[^/]+)/[^/]+/namespaces/` + regexp.QuoteMeta(g.prefix) + `(/|$)`)
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		if request.Method == http.MethodGet || isPlain(request) && own.MatchString(request.URL.Path) {
			return next.RoundTrip(request)
		}
		return g.refuse(request, request.URL.Path)
	})
}

func (g *guard) refuse(request *http.Request, what string) (*http.Response, error) {
	if request.Body != nil {
		_ = request.Body.Close()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if write := request.Method + " " + what; !slices.Contains(g.refused, write) {
		g.refused = append(g.refused, write)
	}
	return &http.Response{
		StatusCode: http.StatusForbidden, Header: http.Header{}, Request: request,
		Body: io.NopCloser(strings.NewReader("the conformance suite does not own " + what)),
	}, nil
}

// tally returns how many Compute writes there have been, and which writes were refused.
func (g *guard) tally() (writes int, refused []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.writes, slices.Clone(g.refused)
}

func readAndClose(body io.ReadCloser) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	defer body.Close()
	return io.ReadAll(body)
}
