package leader

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
)

// Wrap is for a rest.Config. Its transport records renewals, and sends other
// writes to the API server as Guard does.
func (f *Fence) Wrap(next http.RoundTripper) http.RoundTripper { return transport{f, next} }

type transport struct {
	fence *Fence
	next  http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if request.Method == http.MethodGet {
		return t.next.RoundTrip(request)
	}
	sent := false
	send := func() (err error) {
		sent = true
		response, err = t.next.RoundTrip(request) //nolint:bodyclose // It is the caller's.
		return err
	}
	if t.fence.isElection(request) {
		err = t.fence.elect(request, func() (bool, error) {
			err := send()
			return err == nil && response.StatusCode < http.StatusMultipleChoices, err
		})
	} else {
		err = t.fence.guard(func() (bool, error) {
			err := send()
			return err != nil, err
		})
	}
	if !sent && request.Body != nil {
		_ = request.Body.Close() // A RoundTripper must, and the request has failed anyway.
	}
	return response, err
}

// isElection reports whether a request takes or renews a lease. With leader migration there are two.
func (f *Fence) isElection(request *http.Request) bool {
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + f.election.ResourceNamespace + "/leases"
	return request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, leases) ||
		request.Method == http.MethodPut && strings.Contains(request.URL.Path, leases+"/")
}

// elect sends a write of a lease, and records it. send reports whether the API server has accepted it.
func (f *Fence) elect(request *http.Request, send func() (accepted bool, err error)) error {
	lease, err := leaseIn(request)
	if err != nil {
		return fmt.Errorf("read the lease from its request: %w", err)
	}
	isMain := lease.Name == f.election.ResourceName
	// Another process may have led in the meantime, so all that this one remembers
	// is out of date. Failing the renewal makes the framework exit.
	if age, ever := f.age(); ever && age >= f.election.LeaseDuration.Duration || !ever && !isMain {
		return ErrNotLeading
	}
	return f.elections.run(func() error {
		began := time.Now()
		accepted, err := send()
		f.mu.Lock()
		defer f.mu.Unlock()
		// A write whose reply was lost may have taken the lease too.
		f.claimed[lease.Name] = ptr.Deref(lease.Spec.HolderIdentity, "")
		if accepted && isMain {
			f.renewed = began
		}
		return err
	})
}

// leaseIn decodes a copy of a request's body. Nothing else tells the identity that the framework has made up.
func leaseIn(request *http.Request) (*coordinationv1.Lease, error) {
	if request.GetBody == nil {
		return nil, errors.New("the body cannot be read twice")
	}
	body, err := request.GetBody()
	if err != nil {
		return nil, err
	}
	defer body.Close()
	encoded, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	lease := &coordinationv1.Lease{}
	_, _, err = scheme.Codecs.UniversalDeserializer().Decode(encoded, nil, lease)
	return lease, err
}
