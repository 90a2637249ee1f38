package dataplane

import (
	"context"
	"os"
	"path/filepath"

	"github.com/holdfast-lb/holdfast/loadbalancer/ipvs"
)

// IPVSDriver returns the driver of the IPVS plane.
func IPVSDriver(opts ipvs.Options) Driver {
	return Driver{
		Open: func() (Plane, error) {
			director, err := ipvs.Open(opts)
			if err != nil {
				return nil, err
			}
			return ipvsPlane{director}, nil
		},
		Present: func() bool {
			_, err := os.Stat(filepath.Join(opts.Dir, "ipvs.json"))
			return err == nil
		},
		Cleanup: func(ctx context.Context) error { return ipvs.Cleanup(ctx, opts) },
	}
}

type ipvsPlane struct{ *ipvs.Director }

func (p ipvsPlane) Sync(ctx context.Context, want Desired) (Report, error) {
	servers := make([]ipvs.Server, len(want.Servers))
	for i, server := range want.Servers {
		servers[i] = server.Server
		if want.Phase == Leaving {
			servers[i] = drained(server.Server)
		}
	}
	report, err := p.Director.Sync(ctx, ipvs.Desired{Servers: servers, VIPs: want.VIPs, Sync: want.Sync})
	return Report{Report: report, Idle: err == nil && len(report.Backends)+len(report.Draining) == 0}, err
}

// drained puts every destination of a server at weight 0.
func drained(server ipvs.Server) ipvs.Server {
	server.Backends, server.Undecided, server.OnlyWithBackends = nil, false, true
	if server.Protocol == ipvs.TCP {
		// The timeout is for pods that were removed, and these may not have been.
		server.DrainTimeout = 0
	}
	return server
}
