package allocator

import (
	"slices"

	v1 "k8s.io/api/core/v1"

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
func NewRehearsal(cfg *config.Config, services []*v1.Service, nodes []*v1.Node) *Rehearsal {
	r := &Rehearsal{book: newBook(), offer: newOffer(cfg, nodes)}
	for _, service := range slices.DeleteFunc(slices.Clone(services), func(s *v1.Service) bool { return !loadbalancer.WantedBy(s) }) {
		r.book.load(service)
	}
	return r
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
