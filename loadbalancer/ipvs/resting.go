package ipvs

import (
	"slices"
	"time"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

// restingFor is how long a server that needed no step is taken to stay as it was read.
// It is shorter than the pause between two polls, so a flush is noticed as soon as ever.
const restingFor = 400 * time.Millisecond

// restingServers spares a sync that follows an edit from planning every server, and from reading
// its destinations, which takes one request for each. A nil one remembers nothing.
type restingServers struct {
	// read is when all servers were last read.
	read    time.Time
	servers map[Key]restingServer
}

type restingServer struct {
	want Server
	live liveServer
}

// unchanged returns the servers that need not be read. If that is none, the caller reads them all now.
func (r *restingServers) unchanged(want Desired, now time.Time) map[Key]liveServer {
	if r == nil {
		return nil
	}
	if now.Sub(r.read) >= restingFor {
		r.read = now
		return nil
	}
	known := make(map[Key]liveServer, len(r.servers))
	for _, server := range want.Servers {
		old, found := r.servers[server.Key]
		if found && old.want.Scheduler == server.Scheduler && old.want.Persistence == server.Persistence &&
			!old.want.Undecided && slices.Equal(old.want.Backends, server.Backends) {
			known[server.Key] = old.live
		}
	}
	return known
}

// remember notes the servers that are as they are wanted, and drain nothing.
func (r *restingServers) remember(want Desired, live observed, steps loadbalancer.Plan[Action]) {
	if r == nil {
		return
	}
	before := r.servers
	r.servers = make(map[Key]restingServer, len(want.Servers))
	for _, server := range want.Servers {
		if _, rested := live.resting[server.Key]; rested {
			r.servers[server.Key] = before[server.Key]
		} else if found, exists := live.servers[server.Key]; exists && len(found.destinations) == len(server.Backends) {
			server.Backends = slices.Clone(server.Backends)
			r.servers[server.Key] = restingServer{server, found}
		}
	}
	for _, step := range steps {
		delete(r.servers, step.Action.key.server)
	}
}
