package nftplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"github.com/holdfast-lb/holdfast/internal/metal/dataplane"
	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// Plane implements dataplane.Plane.
type Plane struct {
	opts      Options
	name      string
	tables    [2]*table
	client    *client
	endpoints *endpoints
	census    *census

	// want is the latest wanted state, and backends what it gives each server. inForce says that the rules have had it.
	want     dataplane.Desired
	backends map[ipvs.Key]int
	inForce  bool
	// leavingSince is zero unless the plane is leaving.
	leavingSince time.Time

	stop    context.CancelFunc
	running sync.WaitGroup
	closers []func() error
}

// Open checks that this host can be a director, and changes nothing.
func Open(opts Options) (*Plane, error) {
	if err := unix.Access(filepath.Join(opts.SysctlDir, forwardIPv4), unix.W_OK); err != nil {
		return nil, fmt.Errorf("the settings in %s cannot be written: %w", opts.SysctlDir, err)
	}
	p := &Plane{opts: opts, name: tableName(opts), endpoints: newEndpoints()}
	// The census outlives any one call, and ends with Close.
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	if err := p.connect(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.running.Go(func() { p.census.run(ctx) })
	return p, nil
}

func (p *Plane) connect() (err error) {
	if p.client, err = openClient(p.name); err != nil {
		return err
	}
	p.closers = append(p.closers, p.client.close)
	for i, f := range families() {
		writer, err := knftables.New(f.ip, p.name)
		if err != nil {
			return fmt.Errorf("nftables is not usable: %w", err)
		}
		p.tables[i] = &table{family: f, writer: writer, reader: p.client, onStep: p.opts.OnStep}
	}
	tables, err := openFlowTables(p.name)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, tables.close)
	p.census = &census{tables: tables, endpoints: p.endpoints, onStep: p.opts.OnStep}
	return nil
}

// Close implements dataplane.Plane.
func (p *Plane) Close() error {
	p.stop()
	p.running.Wait()
	return closeAll(p.closers)
}

func closeAll(closers []func() error) error {
	var errs []error
	for _, closer := range closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

// Sync implements dataplane.Plane.
func (p *Plane) Sync(ctx context.Context, want dataplane.Desired) (dataplane.Report, error) {
	var hold bool
	want.Servers, hold = p.endpoints.decided(want.Servers)
	if p.backends == nil || !sameDesired(want, p.want) {
		p.setWanted(ctx, want)
	}
	var report dataplane.Report
	report.Serving, report.Filtered = true, true
	var errs []error
	for _, t := range p.tables {
		state, err := t.sync(ctx, hold)
		report.Serving, report.Filtered = report.Serving && state.whole, report.Filtered && state.current
		errs = append(errs, err)
		if _, forwards := t.wanted.parts[partID{kind: partForwarding}]; forwards && !t.canPin {
			report.Limitation = fmt.Errorf("this nft cannot pin flows of the family %s, so those of Services with "+
				"policy Local move when their nodes change: upgrade nft", t.ip)
		}
	}
	now := time.Now()
	// A back end drains only once the rules have stopped picking it.
	if report.Filtered && !p.inForce {
		p.endpoints.update(want, now)
		p.inForce = true
	}
	if report.Serving && len(want.Servers) > 0 {
		errs = append(errs, p.opts.enableSysctls(len(p.tables[1].wanted.parts) > 0))
	}
	p.leavingSince = cmp.Or(p.leavingSince, now)
	if want.Phase != dataplane.Leaving || !report.Filtered {
		p.leavingSince = time.Time{}
	}
	return report, errors.Join(errors.Join(errs...), p.describe(&report))
}

func (p *Plane) setWanted(ctx context.Context, want dataplane.Desired) {
	p.want, p.inForce, p.backends = want, false, make(map[ipvs.Key]int, len(want.Servers))
	for i := range want.Servers {
		p.backends[want.Servers[i].Key] = len(targets(&want.Servers[i]))
	}
	for _, t := range p.tables {
		t.setWanted(ctx, want)
	}
}

// describe adds the back ends and the census's findings to a report.
func (p *Plane) describe(report *dataplane.Report) error {
	report.Backends = p.backends
	p.endpoints.mu.Lock()
	for at, d := range p.endpoints.drains {
		if d.flows > 0 {
			report.Draining = append(report.Draining,
				ipvs.Drain{Server: at.server, Destination: at.backend, Connections: d.flows})
		}
	}
	p.endpoints.mu.Unlock()
	slices.SortFunc(report.Draining, func(a, b ipvs.Drain) int {
		return cmp.Or(a.Server.Compare(b.Server), a.Destination.Compare(b.Destination))
	})
	report.Usage.ConntrackEntries = p.opts.sysctlNumber("netfilter/nf_conntrack_count")
	report.Usage.ConntrackLimit = p.opts.sysctlNumber("netfilter/nf_conntrack_max")
	found := p.census.latest.Load()
	if found == nil {
		return nil
	}
	report.Unanswered, report.Usage.SNATPorts = found.unanswered, found.snatPorts
	report.Idle = !p.leavingSince.IsZero() && found.start.After(p.leavingSince) && found.open == 0 && found.err == nil
	return found.err
}
