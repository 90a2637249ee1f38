package nftplane

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// fakeTable is knftables's fake, which refuses dangling references as the kernel does, read as a client would.
type fakeTable struct {
	*knftables.Fake
	transactions uint32
	refuse       error
}

func (f *fakeTable) Run(ctx context.Context, tx *knftables.Transaction) error {
	if f.refuse != nil {
		return f.refuse
	}
	f.transactions++
	return f.Fake.Run(ctx, tx)
}

func (f *fakeTable) generation(family) (uint32, error) { return f.transactions + 1, nil }

func (f *fakeTable) header(family) (h header, _ error) {
	h.exists = f.Table != nil
	if h.exists && f.Table.Chains[revisionChain] != nil {
		for _, rule := range f.Table.Chains[revisionChain].Rules {
			h.revision, _ = parseRevision(*rule.Comment)
		}
	}
	return h, nil
}

func (f *fakeTable) shape(family) (shape uint64, _ error) {
	for name, c := range f.Table.Chains {
		if name != revisionChain {
			shape += digest(name) * uint64(len(c.Rules))
		}
	}
	for name, s := range f.Table.Sets {
		shape += digest(name) * uint64(len(s.Elements))
	}
	for name, m := range f.Table.Maps {
		shape += digest(name) * uint64(len(m.Elements))
	}
	return shape, nil
}

func (f *fakeTable) objects(family) (chains []string, sets []set, _ error) {
	if f.Table == nil {
		return nil, nil, nil
	}
	for name := range f.Table.Sets {
		sets = append(sets, set{name: name})
	}
	for name := range f.Table.Maps {
		sets = append(sets, set{name: name, isMap: true})
	}
	return slices.Collect(maps.Keys(f.Table.Chains)), sets, nil
}

// contents sorts the elements, whose order depends on their history.
func (f *fakeTable) contents() []string {
	var objects, elements []string
	for line := range strings.Lines(f.Dump()) {
		if strings.HasPrefix(line, "add element") {
			elements = append(elements, line)
		} else {
			objects = append(objects, line)
		}
	}
	slices.Sort(elements)
	return append(objects, elements...)
}

func newFakeTable() *fakeTable {
	return &fakeTable{Fake: knftables.NewFake(knftables.IPv4Family, "holdfast")}
}

// start returns the table of a new process.
func (f *fakeTable) start() *table {
	return &table{family: families()[0], writer: f, reader: f, onStep: func(Step) {}}
}

func pod(n int) netip.AddrPort { return netip.MustParseAddrPort(fmt.Sprintf("10.0.0.%d:8080", n)) }

func server(n int, backends ...netip.AddrPort) dataplane.Server {
	key := ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:80", n))}
	return dataplane.Server{Server: ipvs.Server{Key: key, Backends: backends}, SNAT: ipvs.ToVIP}
}

func desired(servers ...dataplane.Server) dataplane.Desired {
	want := dataplane.Desired{Servers: servers, Interface: "eth0"}
	for _, s := range servers {
		want.VIPs = append(want.VIPs, ipvs.VIP{Addr: s.Address.Addr(), SNAT: s.SNAT, Closed: true})
	}
	return want
}

func drawDesired(t *rapid.T) dataplane.Desired {
	some := rapid.SliceOfDistinct(rapid.IntRange(1, 3), rapid.ID)
	var servers []dataplane.Server
	for _, n := range some.Draw(t, "servers") {
		s := server(n)
		s.SNAT = rapid.SampledFrom([]ipvs.SNAT{ipvs.ToVIP, ipvs.ToNode, ipvs.KeepClient}).Draw(t, "snat")
		s.Scheduler = rapid.SampledFrom(dataplane.Nftables.Schedulers()).Draw(t, "scheduler")
		s.Persistence = time.Duration(rapid.IntRange(0, 2).Draw(t, "affinity")) * time.Hour
		s.Restricted, s.Forwarded = rapid.Bool().Draw(t, "restricted"), s.SNAT == ipvs.KeepClient
		for _, m := range some.Draw(t, "pods") {
			s.Backends, s.Sources = append(s.Backends, pod(m)), append(s.Sources, netip.PrefixFrom(pod(m).Addr(), 31))
			if s.Forwarded {
				s.Nodes = append(s.Nodes, dataplane.Node{Addr: pod(100 + m).Addr(), Self: m == 1})
			}
		}
		servers = append(servers, s)
	}
	want := desired(servers...)
	want.Phase = dataplane.Phase(rapid.IntRange(0, 2).Draw(t, "phase"))
	return want
}

type fataler interface {
	Helper()
	Fatalf(string, ...any)
	Context() context.Context
}

func syncTo(t fataler, table *table, want dataplane.Desired, hold bool) (tableState, error) {
	table.setWanted(t.Context(), want)
	return table.sync(t.Context(), hold)
}

func mustSync(t fataler, table *table, want dataplane.Desired) {
	t.Helper()
	if state, err := syncTo(t, table, want, false); err != nil || !state.whole || !state.current {
		t.Fatalf("the table is %+v: %v", state, err)
	}
}

func TestAnyHistoryEndsInTheTableOfAFreshStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kernel := newFakeTable()
		table := kernel.start()
		for range 4 {
			if rapid.Bool().Draw(t, "restart") {
				table = kernel.start()
			}
			want, before, fresh := drawDesired(t), kernel.transactions, newFakeTable()
			mustSync(t, table, want)
			mustSync(t, fresh.start(), want)
			if diff := cmp.Diff(fresh.contents(), kernel.contents()); diff != "" {
				t.Fatalf("(-fresh +edited):\n%s", diff)
			}
			// A second transaction would be a rewrite after a refused amendment, or a write by a mere restart.
			mustSync(t, kernel.start(), want)
			if kernel.transactions > before+1 {
				t.Fatalf("that took %d transactions", kernel.transactions-before)
			}
		}
	})
}

func TestAnEndpointsChangeWritesOneChain(t *testing.T) {
	kernel := newFakeTable()
	table := kernel.start()
	mustSync(t, table, desired(server(1, pod(1)), server(2, pod(2))))
	mustSync(t, table, desired(server(1, pod(1)), server(2, pod(2), pod(3))))
	const want = `flush chain ip holdfast tcp/192.0.2.2/80
add rule ip holdfast tcp/192.0.2.2/80 meta l4proto tcp dnat ip addr . port to ` +
		`jhash ip saddr . th sport mod 2 seed 0x686f6c64 map { 0 : 10.0.0.2 . 8080, 1 : 10.0.0.3 . 8080 }
flush chain ip holdfast revision
`
	if got, _, _ := strings.Cut(kernel.LastTransaction.String(), "add rule ip holdfast revision"); got != want {
		t.Errorf("the transaction is:\n%s", got)
	}
}

func TestARewriteKeepsPinsAndClients(t *testing.T) {
	sticky, kernel := server(1, pod(1)), newFakeTable()
	sticky.Persistence, sticky.Forwarded = time.Hour, true
	mustSync(t, kernel.start(), desired(sticky))
	mustSync(t, kernel.start(), desired(sticky, server(2)))
	for line := range strings.Lines(kernel.LastTransaction.String()) {
		isState := strings.Contains(line, "pins-") || strings.Contains(line, "clients/")
		if isState && strings.HasPrefix(line, "delete") {
			t.Errorf("the rewrite has: %s", line)
		}
	}
}

func TestWhatARefusedWriteLeaves(t *testing.T) {
	kernel := newFakeTable()
	table := kernel.start()
	mustSync(t, table, desired(server(1, pod(1))))
	kernel.refuse = errors.New("no nft")
	state, err := syncTo(t, table, desired(server(1, pod(2))), false)
	if err == nil || state != (tableState{whole: true}) {
		t.Errorf("with the former rules, the table is %+v: %v", state, err)
	}
	kernel.Table.Chains["guard"].Rules, table.nextInspection = nil, time.Time{}
	kernel.transactions++
	if state, err = syncTo(t, table, desired(server(1, pod(2))), false); err == nil || state.whole {
		t.Errorf("with damaged rules, the table is %+v: %v", state, err)
	}
}

func TestUndecidedServersKeepTheRulesOfAnEarlierProcess(t *testing.T) {
	kernel := newFakeTable()
	mustSync(t, kernel.start(), desired(server(1, pod(1))))
	undecided := server(1, pod(1), pod(2))
	undecided.Undecided = true
	servers, hold := newEndpoints().decided([]dataplane.Server{undecided})
	state, err := syncTo(t, kernel.start(), desired(servers...), hold)
	if err != nil || !state.whole || kernel.transactions != 1 {
		t.Errorf("after %d transactions the table is %+v: %v", kernel.transactions, state, err)
	}
}
