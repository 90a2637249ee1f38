package allocator

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// Rehearsal makes the controller's decisions without publishing them.
type Rehearsal struct {
	book  *book
	offer offer
}

// NewRehearsal starts from what the Services' status shows.
func NewRehearsal(cfg *config.Config, services []*v1.Service, nodeIPs map[netip.Addr]bool) *Rehearsal {
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, otherUseIndex())
	for _, service := range services {
		_ = indexer.Add(service) // It fails only for an object without a name.
	}
	o := newOffer(cfg, nodeIPs, indexer)
	return &Rehearsal{book: loadBook(o, services), offer: o}
}

// Assign returns what the Service would have. Later calls see that as taken.
func (r *Rehearsal) Assign(service *v1.Service) (record.Assignment, []loadbalancer.Notice, error) {
	if !loadbalancer.WantedBy(service) {
		r.book.put(service.UID, holding{})
		return record.Assignment{}, nil, nil
	}
	request, err := requestOf(service)
	if err == nil {
		err = r.book.assign(r.offer, request)
	}
	return r.book.holdings[service.UID].Assignment, request.notices, err
}
