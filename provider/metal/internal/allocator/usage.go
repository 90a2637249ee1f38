package allocator

import (
	"encoding/binary"
	"iter"
	"math/big"
	"net/netip"

	"go4.org/netipx"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"

	"github.com/holdfast-lb/holdfast/provider/metal/internal/config"
)

// Usage is how full a pool is in one IP family. Size is a float because an
// IPv6 pool can be vast.
type Usage struct {
	Pool   string      `json:"pool"`
	Family v1.IPFamily `json:"family"`
	Used   int         `json:"used"`
	Size   float64     `json:"size"`
}

// UsageOf counts the distinct addresses that are in use in each pool. The
// families are kept apart, or IPv6 would hide that IPv4 has run out.
func UsageOf(pools []config.Pool, used iter.Seq[netip.Addr]) []Usage {
	var usages []Usage
	for _, pool := range pools {
		for _, family := range []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} {
			if usage := usageOf(pool, family, used); usage.Size > 0 {
				usages = append(usages, usage)
			}
		}
	}
	return usages
}

func usageOf(pool config.Pool, family v1.IPFamily, used iter.Seq[netip.Addr]) Usage {
	usage := Usage{Pool: pool.Name, Family: family}
	for _, addresses := range pool.Ranges {
		if familyOf(addresses.From()) == family {
			span, _ := new(big.Int).
				Sub(new(big.Int).SetBytes(addresses.To().AsSlice()), new(big.Int).SetBytes(addresses.From().AsSlice())).
				Float64()
			usage.Size += span + 1
			if pool.AvoidBuggyIPs && family == v1.IPv4Protocol {
				usage.Size -= float64(countBuggy(addresses))
			}
		}
	}
	for addr := range used {
		if familyOf(addr) == family && pool.Contains(addr) {
			usage.Used++
		}
	}
	return usage
}

// countBuggy counts the addresses of an IPv4 range that end in .0 or .255.
func countBuggy(addresses netipx.IPRange) int64 {
	first := int64(binary.BigEndian.Uint32(addresses.From().AsSlice()))
	last := int64(binary.BigEndian.Uint32(addresses.To().AsSlice()))
	zeros, lasts := last>>8-(first-1)>>8, (last+1)>>8-first>>8
	return zeros + lasts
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
		}, []string{"pool", "family"}),
		used: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "holdfast_pool_addresses_used",
			Help: "Addresses of each pool that Services have.",
		}, []string{"pool", "family"}),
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
		g.size.WithLabelValues(usage.Pool, string(usage.Family)).Set(usage.Size)
		g.used.WithLabelValues(usage.Pool, string(usage.Family)).Set(float64(usage.Used))
	}
	g.waiting.Set(float64(waiting))
}
