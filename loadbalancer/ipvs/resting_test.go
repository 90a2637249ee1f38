package ipvs

import (
	"net/netip"
	"slices"
	"testing"
	"time"
)

// readingKernel notes whose destinations are read.
type readingKernel struct {
	*fakeKernel
	read []Key
}

func (k *readingKernel) servers(match func(Key) bool) (map[Key]liveServer, error) {
	found, err := k.fakeKernel.servers(match)
	k.read = nil
	for key := range found {
		k.read = append(k.read, key)
	}
	return found, err
}

func TestAnEditReadsOnlyItsOwnServerAndAPollReadsAll(t *testing.T) {
	onHost(t, func(h *host, _ *Server) {
		kernel := &readingKernel{fakeKernel: h.fakeKernel}
		h.director.kernel, h.director.atRest = kernel, &restingServers{}
		other := Key{Protocol: UDP, Address: webKey().Address}
		h.want.Servers = append(h.want.Servers,
			Server{Key: other, Scheduler: Maglev, Backends: []netip.AddrPort{pod(1)}})
		h.sync()
		h.sync()

		h.want.Servers[0].Backends = []netip.AddrPort{pod(1), pod(3)}
		h.syncsTo(map[netip.AddrPort]uint32{pod(1): 1, pod(2): 0, pod(3): 1})
		if !slices.Equal(kernel.read, []Key{webKey()}) {
			t.Errorf("the edit read %v", kernel.read)
		}
		h.syncsTo(map[netip.AddrPort]uint32{pod(1): 1, pod(3): 1})

		delete(h.table, other)
		time.Sleep(restingFor)
		if report := h.sync(); !slices.Equal(report.Vanished, []Key{other}) || len(h.table[other].destinations) != 1 {
			t.Errorf("a poll finds %v gone, and leaves %+v", report.Vanished, h.table[other])
		}
	})
}
