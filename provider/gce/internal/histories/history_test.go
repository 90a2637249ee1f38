package histories

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"github.com/holdfast-lb/holdfast/fake"
)

const (
	project = "acme"
	region  = "us-central1"
	nodeTag = "acme-node"
	// usersPrefix begins the name of every resource that is not the controller's.
	usersPrefix = "users-"

	probeDelay    = 5 * time.Second
	driftInterval = time.Minute
	// defaultDraining is that of endpoint groups.
	defaultDraining = 30 * time.Second
	// retryTime is how long after a fault the controller may take to try again.
	retryTime = 6 * time.Minute
)

// A history is a project, a cluster and its controllers, and what the checks remember of them.
type history struct {
	settings settings
	began    time.Time
	cloud    *fake.Cloud
	operator *compute.Service

	// Only the goroutine that makes the moves uses these.
	dice       *rand.Rand
	agenda     []appointment
	leader     *process
	processes  []*process
	lastEdited string
	serial     int

	// mu guards the rest. Nothing sleeps under it.
	mu      sync.Mutex
	api     *apiServer
	records []*record
	nodes   []*node
	// view is the cloud after the last write or move.
	view view
	disturbances
	lastWrite time.Time
	journal   strings.Builder
	failure   *failure
}

// A failure is a broken rule, and everything that led to it.
type failure struct{ rule, journal string }

type appointment struct {
	at time.Time
	do func()
}

func newHistory(seed uint64) *history {
	h := &history{began: time.Now(), dice: rand.New(rand.NewPCG(seed, seed))}
	h.settings = h.drawSettings(seed)
	h.zonesBack = map[string]time.Time{}
	h.cloud = fake.New(h.settings.cloud)
	must(h.cloud.EnableSubnetworkIPv6("default", "EXTERNAL"))
	must(h.cloud.EnableSubnetworkIPv6("other", schemeInternal))
	h.api = newAPIServer(h)
	h.logf("%s", h.settings)
	var err error
	h.operator, err = compute.NewService(context.Background(), option.WithHTTPClient(h.cloud.Client()))
	must(err)
	h.cloud.OnChange(h.afterWrite)
	return h
}

// must is for mistakes of the test itself.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// begin gives the history some nodes and some Services that serve.
func (h *history) begin() {
	h.loadUsersResources()
	for range 2 + h.dice.IntN(2) {
		h.move(func() { h.join(h.newNode()) })
	}
	h.startLeader(nodeTag)
	for _, name := range serviceNames()[:1+h.dice.IntN(3)] {
		h.move(func() { h.createService(name) })
	}
	h.checkBystanders()
}

func (h *history) close() {
	for _, p := range h.processes {
		p.kill()
	}
	h.cloud.Close()
	// Time stops when the test returns, so whatever still sleeps must wake first.
	time.Sleep(time.Hour)
}

// move changes something as a user would, at an instant when nothing else runs.
func (h *history) move(change func()) {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	h.review(nil)
}

// after schedules something for the goroutine that makes the moves.
func (h *history) after(d time.Duration, do func()) {
	h.agenda = append(h.agenda, appointment{at: time.Now().Add(d), do: do})
	slices.SortStableFunc(h.agenda, func(a, b appointment) int { return a.at.Compare(b.at) })
}

// sleep lets time pass, and keeps the appointments that fall in it.
func (h *history) sleep(d time.Duration) {
	end := time.Now().Add(d)
	for len(h.agenda) > 0 && !h.agenda[0].at.After(end) {
		next := h.agenda[0]
		h.agenda = h.agenda[1:]
		time.Sleep(time.Until(next.at))
		synctest.Wait()
		next.do()
	}
	time.Sleep(time.Until(end))
	synctest.Wait()
}

func (h *history) logf(format string, args ...any) {
	fmt.Fprintf(&h.journal, "%9.3f %s\n", h.clock(time.Now()), fmt.Sprintf(format, args...))
}

// clock returns a time as the journal shows it.
func (h *history) clock(t time.Time) float64 { return t.Sub(h.began).Seconds() }

// failf records the first broken rule. Later ones tend to follow from it.
func (h *history) failf(rule, format string, args ...any) {
	if h.failure == nil {
		h.logf("FAILED: %s: %s", rule, fmt.Sprintf(format, args...))
		h.failure = &failure{rule: rule, journal: h.journal.String()}
	}
}

func (h *history) hasFailed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failure != nil
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func find[T any](items []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i]
	}
	return nil
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
