package nftplane

import (
	"errors"
	"time"

	"github.com/holdfast-lb/holdfast/internal/metal/conntrack"
	"github.com/holdfast-lb/holdfast/internal/metal/flow"
)

// No packet renews a copy of a flow. Replication does, once half of the copy's lifetime is over.
const (
	openLifetime  = openTimeout
	briefLifetime = 5 * time.Minute
)

func lifetime(f flow.Flow) time.Duration {
	if f.Protocol == flow.TCP && f.State == flow.Open {
		return openLifetime
	}
	return briefLifetime
}

func flowOf(entry conntrack.Entry) flow.Flow {
	f := flow.Flow{ID: entry.ID, Backend: entry.Backend, SourcePort: entry.Source.Port(), State: entry.State}
	f.Expiring = entry.Timeout < lifetime(f)/2
	return f
}

// flowTables are the two places where the kernel keeps flows. They are not safe for concurrent use.
type flowTables struct {
	conntrack *conntrack.Table
	nftables  *client
}

func openFlowTables(table string) (flowTables, error) {
	entries, err := conntrack.Open()
	if err != nil {
		return flowTables{}, err
	}
	pins, err := openClient(table)
	if err != nil {
		return flowTables{}, errors.Join(err, entries.Close())
	}
	return flowTables{entries, pins}, nil
}

func (t flowTables) close() error { return errors.Join(t.conntrack.Close(), t.nftables.close()) }
