package histories

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/holdfast-lb/holdfast/fake"
)

func TestMain(m *testing.M) {
	// The clients here use an in-memory transport. Should one ever probe for a
	// metadata server, it finds a closed port on loopback.
	os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")
	klog.SetLogger(logr.Discard())
	// The default handlers compare virtual time with real time, and then sleep for years.
	utilruntime.ErrorHandlers = nil //nolint:reassign // It is meant to be set.
	// These are defaults: the command line is parsed later.
	if os.Getenv("RAPID_SEED") == "" {
		_ = flag.Set("rapid.seed", "1")
	}
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func TestRandomHistories(t *testing.T) {
	var shortest *failure
	t.Cleanup(func() {
		if shortest != nil {
			t.Logf("The shortest history that failed:\n%s", shortest.journal)
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		seed := rapid.Uint64().Draw(t, "project")
		// Each move has its own seed, so that shrinking can drop one and keep the others.
		moves := rapid.SliceOfN(rapid.Uint64(), 1, 8).Draw(t, "moves")
		for range 3 {
			moves = append(moves, rapid.SliceOfN(rapid.Uint64(), 0, 8).Draw(t, "more moves")...)
		}
		var failed *failure
		rapid.SyncTest(t, func(*rapid.T) { failed = play(seed, moves) })
		if failed == nil {
			return
		}
		if shortest == nil || len(failed.journal) < len(shortest.journal) {
			shortest = failed
		}
		// Shrinking goes on only while the message stays the same.
		t.Fatal(failed.rule)
	})
}

// play runs one history, and returns its first failure or nil.
func play(seed uint64, moves []uint64) *failure {
	h := newHistory(seed)
	defer h.close()
	h.begin()
	for _, move := range moves {
		if h.hasFailed() {
			break
		}
		h.dice = rand.New(rand.NewPCG(seed, move))
		h.pause()
		h.drawMove()(h)
	}
	h.rest()
	h.deleteEverything()
	h.rest()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failure
}

func (h *history) drawMove() func(*history) {
	var moves []func(*history)
	for _, kind := range []struct {
		weight int
		move   func(*history)
	}{
		{10, (*history).editService},
		{4, (*history).editAndUndo},
		{2, (*history).mistypeIP},
		{2, (*history).shareIP},
		{2, (*history).swapPorts},
		{2, (*history).deleteService},
		{2, (*history).flipType},
		{2, (*history).dropFinalizer},
		{2, (*history).restoreService},
		{3, (*history).addNode},
		{3, (*history).removeNode},
		{2, (*history).taintNode},
		{3, (*history).movePod},
		{1, (*history).churnNodes},
		{3, (*history).tamper},
		{1, (*history).setDraining},
		{2, (*history).injectPassingFaults},
		{2, (*history).breakZone},
		{3, (*history).breakService},
		{3, (*history).crash},
		{2, (*history).freeze},
		{3, (*history).lagWatches},
		{2, (*history).checkBystanders},
		{1, (*history).rest},
	} {
		for range kind.weight {
			moves = append(moves, kind.move)
		}
	}
	return pick(h, moves...)
}

// settings are what stays the same throughout a history.
type settings struct {
	cloud         fake.Options
	denyFirewalls bool
	// onlyClassic keeps to the upstream provider's shapes, as most clusters do.
	onlyClassic bool
}

func (h *history) drawSettings(seed uint64) settings {
	s := settings{denyFirewalls: h.oneIn(3), onlyClassic: h.oneIn(3), cloud: fake.Options{
		Seed:             seed,
		NetworkProject:   pick(h, project, project, project, "host"),
		DefaultTier:      pick(h, "PREMIUM", "PREMIUM", "STANDARD"),
		PageSize:         pick(h, 0, 0, 0, 3),
		CallLatency:      pick(h, time.Millisecond, 20*time.Millisecond),
		OperationLatency: pick(h, time.Second, 3*time.Second),
		ProbeDelay:       probeDelay,

		RefuseInUseAddressDelete: h.oneIn(2),
		ErrorsInOperations:       h.oneIn(2),
		OmitDefaultAffinity:      h.oneIn(2),
		EarlyWait:                h.oneIn(2),
		ProbeIdlePools:           h.oneIn(2),
		SetTargetCutsConnections: h.oneIn(2),

		AllowSetTargetFromService: h.oneIn(2),
		AllowBackendTypeChange:    h.oneIn(2),
		IgnoreRepeatedAttach:      h.oneIn(2),
		IgnoreDetachOfNonMember:   h.oneIn(2),
		DropDeletedEndpoints:      h.oneIn(2),
		EarlyDetach:               h.oneIn(2),
		SerialEndpointOperations:  h.oneIn(4),
	}}
	s.cloud.DenyHostOperations = h.oneIn(3) && s.sharedVPC()
	return s
}

func (s settings) sharedVPC() bool { return s.cloud.NetworkProject != project }

func (s settings) String() string {
	return fmt.Sprintf("deny firewalls %t, %+v", s.denyFirewalls, s.cloud)
}

func pick[E any](h *history, choices ...E) E { return choices[h.dice.IntN(len(choices))] }

func (h *history) oneIn(n int) bool { return h.dice.IntN(n) == 0 }

func (h *history) upTo(limit time.Duration) time.Duration {
	return time.Duration(h.dice.Int64N(int64(limit))).Truncate(time.Millisecond)
}

// operations returns how long n operations take, one after another.
func (h *history) operations(n int) time.Duration {
	return time.Duration(n) * h.settings.cloud.OperationLatency
}

// pause mostly ends in the middle of the plan that the last move began.
func (h *history) pause() {
	h.sleep(h.upTo(pick(h, time.Millisecond, h.operations(1), h.operations(4), h.operations(4), h.operations(10),
		driftInterval+h.operations(10))))
}
