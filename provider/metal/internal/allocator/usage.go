package allocator

import (
	"iter"
	"math/big"
	"net/netip"

	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// Usage is how full a pool is. Size is a float because an IPv6 pool can be vast.
type Usage struct {
	Pool string  `json:"pool"`
	Used int     `json:"used"`
	Size float64 `json:"size"`
}

// UsageOf counts the distinct addresses that are in use in each pool.
func UsageOf(pools []config.Pool, used iter.Seq[netip.Addr]) []Usage {
	usages := make([]Usage, len(pools))
	for i, pool := range pools {
		usages[i].Pool = pool.Name
		for _, addresses := range pool.Ranges {
			span, _ := new(big.Int).Sub(new(big.Int).SetBytes(addresses.To().AsSlice()), new(big.Int).SetBytes(addresses.From().AsSlice())).Float64()
			usages[i].Size += span + 1
		}
		for addr := range used {
			if pool.Contains(addr) {
				usages[i].Used++
			}
		}
	}
	return usages
}

type gauges struct {
	size, used *metrics.GaugeVec
	waiting    *metrics.Gauge
}

func newGauges(register func(...metrics.Registerable)) gauges {
	g := gauges{
		size: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_pool_addresses",
			Help: "Addresses in each pool.",
		}, []string{"pool"}),
		used: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_pool_addresses_used",
			Help: "Addresses of each pool that Services have.",
		}, []string{"pool"}),
		waiting: metrics.NewGauge(&metrics.GaugeOpts{
			Name: "holdfast_services_refused",
			Help: "Services on bare metal that do not have the addresses or ports they ask for.",
		}),
	}
	register(g.size, g.used, g.waiting)
	return g
}

func (g gauges) set(usages []Usage, waiting int) {
	for _, usage := range usages {
		g.size.WithLabelValues(usage.Pool).Set(usage.Size)
		g.used.WithLabelValues(usage.Pool).Set(float64(usage.Used))
	}
	g.waiting.Set(float64(waiting))
}
