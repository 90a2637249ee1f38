// Package fake is a strict, in-memory Compute Engine API for testing
// load-balancer controllers through the unmodified compute/v1 client.
//
// Besides the control plane it models what the resources do to traffic:
// [Cloud.Route] answers without sockets, and [Cloud.Listen] serves real
// connections on loopback addresses. Where Google's behaviour is not known, it
// takes the reading that is harder for a controller, or [Options] has a switch.
package fake

import (
	"encoding/base64"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"sync"
	"time"
)

// Cloud is one fake project, with its Shared VPC host if it has one. Its methods
// are safe for concurrent use. Until Listen is called it uses no sockets, so it
// may be created and used inside a testing/synctest bubble.
type Cloud struct {
	opts      Options
	region    string
	endpoints map[string]endpoint // by pattern; fixed after New
	kinds     kinds
	plane     *dataPlane

	closed  chan struct{}
	workers sync.WaitGroup
	// turn serialises commits together with their OnChange hook. It is a
	// channel because the hook may sleep, which synctest forbids under a mutex.
	turn chan struct{}

	mu         sync.Mutex
	live       *world
	probes     *probes
	traffic    *laggingWorld // what packets meet
	outages    []*outage
	draining   map[membership]time.Time // when a VM that left a group loses its connections
	ips        allocator
	operations operations
	quotas     map[Quota]int
	rates      rates
	random     *rand.Rand
	calls      []Call
	intercept  func(Call) *Fault
	onChange   func(Call)
}

// New returns a Cloud with the custom-mode network "default", its subnetworks
// "default" and "other", and no instances. Call Close when done with it.
func New(opts Options) *Cloud {
	opts = opts.withDefaults()
	c := &Cloud{
		opts:      opts,
		region:    regionOf(opts.Zones[0]),
		endpoints: map[string]endpoint{},
		closed:    make(chan struct{}),
		turn:      make(chan struct{}, 1),
		live:      newWorld(),
		draining:  map[membership]time.Time{},
		ips:       newAllocator(),
		quotas:    map[Quota]int{QuotaFilteredItems: filteredItemsPerMinute},
		random:    rand.New(rand.NewPCG(opts.Seed, 0)), //nolint:gosec // Runs must be reproducible.
	}
	maps.Copy(c.quotas, opts.Quotas)
	c.probes = newProbes(c.live, opts.ProbeDelay)
	c.traffic = newLaggingWorld(c.live, opts.TrafficDelay)
	c.operations = newOperations(&c.mu)
	c.plane = newDataPlane(c)
	c.serveResources()
	c.serveOperations()
	c.seedTopology()
	return c
}

// Close abandons running operations and ends every timer, goroutine, listener
// and connection. Later Compute calls get 503; Dump, Route and Calls still work.
func (c *Cloud) Close() {
	c.mu.Lock()
	if !c.isClosed() {
		close(c.closed)
	}
	c.mu.Unlock()
	c.plane.close()
	c.workers.Wait()
}

func (c *Cloud) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// sleep waits for d, or until wake or the Cloud is closed.
func (c *Cloud) sleep(d time.Duration, wake <-chan struct{}) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-c.closed:
	}
}

// edit changes the world now, and as probes and traffic see it once they have noticed.
func (c *Cloud) edit(apply func(*world)) {
	apply(c.live)
	c.probes.notice(apply)
	c.traffic.notice(apply)
}

func (c *Cloud) newID() uint64 {
	return c.random.Uint64()>>1 | 1
}

// emptyFingerprint is what Compute reports for no labels, or no tags.
const emptyFingerprint = "42WmSpB8rSM="

func (c *Cloud) newFingerprint() string {
	return base64.URLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, c.random.Uint64()))
}

// shuffle reorders a list in place, since Compute promises no order.
func shuffle[T any](c *Cloud, list []T) {
	c.random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
}

func timestamp() string {
	const pacific = -8 * 60 * 60
	return time.Now().In(time.FixedZone("", pacific)).Format("2006-01-02T15:04:05.000-07:00")
}
