package allocator

import (
	"cmp"
	"slices"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
	"github.com/holdfast-lb/holdfast/provider/metal/internal/record"
)

// applicantOf fails while a pool selects by a namespace's labels, and those are not known.
func (pc poolConfig) applicantOf(r request) (config.Applicant, error) {
	applicant := config.Applicant{Namespace: r.namespace, Labels: r.labels}
	if !pc.cfg.SelectsNamespaces() {
		return applicant, nil
	}
	var known bool
	if applicant.NamespaceLabels, known = pc.namespaceLabels(r.namespace); !known {
		return applicant, loadbalancer.Refusef(loadbalancer.ReasonAddressUnavailable,
			"pools select namespaces by label, and namespace %s has not been read: "+
				"if this lasts, give the controller the chart's roles", r.namespace)
	}
	return applicant, nil
}

// poolsFor returns the named pool, else those reserved for the Service, else those open to all.
func poolsFor(cfg *config.Config, r request, applicant config.Applicant) ([]config.Pool, error) {
	var own, open []config.Pool
	for _, pool := range slices.SortedStableFunc(slices.Values(cfg.Pools), byPriority) {
		switch {
		case !pool.Admits(applicant):
		case r.pool != "":
			if pool.Name == r.pool {
				return []config.Pool{pool}, nil
			}
		case pool.AutoAssign && pool.Reserved():
			own = append(own, pool)
		case pool.AutoAssign:
			open = append(open, pool)
		}
	}
	switch {
	case slices.ContainsFunc(own, func(p config.Pool) bool { return p.FallBack }):
		return append(own, open...), nil
	case len(own) > 0:
		return own, nil
	case r.pool != "":
		return nil, invalid("annotation %s is %q, but this Service in namespace %s may use no pool of that name",
			r.poolKey, r.pool, r.namespace)
	case len(open) == 0 && len(r.addresses) == 0:
		return nil, invalid("no pool assigns addresses to namespace %s by itself: name one in annotation %s",
			r.namespace, record.AnnotationPool)
	default:
		return open, nil
	}
}

// byPriority relies on the subtraction to wrap around, which puts 0 last.
func byPriority(a, b config.Pool) int { return cmp.Compare(a.Priority-1, b.Priority-1) }
