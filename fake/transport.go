package fake

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// abandonGrace is how long a cancelled request waits for its handler. A write
// is thus accepted before its caller returns, where Settle will see it, and yet
// an interceptor that blocks cannot hold the caller for good.
const abandonGrace = 50 * time.Millisecond

// Client returns an HTTP client that reaches ServeHTTP in memory, whatever the
// host in the URL. It honours cancellation and Fault.LoseReply.
func (c *Cloud) Client() *http.Client {
	return &http.Client{Transport: memoryTransport{cloud: c}}
}

type memoryTransport struct {
	cloud *Cloud
}

func (t memoryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	inbound, err := receive(r)
	if err != nil {
		return nil, err
	}
	response := &memoryResponse{header: http.Header{}, status: http.StatusOK}
	if ctx.Err() == nil {
		handled := make(chan struct{})
		go func() {
			defer close(handled)
			t.cloud.ServeHTTP(response, inbound)
		}()
		select {
		case <-handled:
		case <-ctx.Done():
			t.cloud.sleep(abandonGrace, handled)
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if response.lost {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{
		Status:     fmt.Sprintf("%d %s", response.status, http.StatusText(response.status)),
		StatusCode: response.status,
		Proto:      "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:        response.header,
		Body:          io.NopCloser(io.MultiReader(response.chunks...)),
		ContentLength: -1,
		Request:       r,
	}, nil
}

// receive copies a request, because its handler may outlive RoundTrip.
func receive(r *http.Request) (*http.Request, error) {
	inbound := r.Clone(r.Context())
	inbound.Body = http.NoBody
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		_ = r.Body.Close()
		if err != nil {
			return nil, fmt.Errorf("reading the request body: %w", err)
		}
		inbound.Body = io.NopCloser(bytes.NewReader(body))
	}
	return inbound, nil
}

type memoryResponse struct {
	header http.Header
	status int
	chunks []io.Reader // kept apart, so that a large body is never regrown
	lost   bool
}

func (m *memoryResponse) Header() http.Header { return m.header }

func (m *memoryResponse) WriteHeader(status int) { m.status = status }

func (m *memoryResponse) Write(p []byte) (int, error) {
	m.chunks = append(m.chunks, bytes.NewReader(bytes.Clone(p)))
	return len(p), nil
}
