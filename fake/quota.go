package fake

import (
	"cmp"
	"net/http"
	"time"

	"google.golang.org/api/compute/v1"
)

// Quota is the name of a limit on how many resources a project may have.
type Quota string

// The quotas that the fake enforces.
const (
	QuotaAddresses         Quota = "STATIC_ADDRESSES"   // reserved external IPv4 addresses
	QuotaInternalAddresses Quota = "INTERNAL_ADDRESSES" // reserved internal addresses
	QuotaForwardingRules   Quota = "FORWARDING_RULES"   // of both schemes together
	QuotaTargetPools       Quota = "TARGET_POOLS"
	QuotaFirewalls         Quota = "FIREWALLS"
	QuotaHealthChecks      Quota = "HEALTH_CHECKS" // legacy and current together
	QuotaBackendServices   Quota = "BACKEND_SERVICES"
	QuotaInstanceGroups    Quota = "INSTANCE_GROUPS"
	QuotaRoutes            Quota = "ROUTES"

	QuotaEndpointGroups Quota = "NETWORK_ENDPOINT_GROUPS"
	QuotaIPv6Ranges     Quota = "STATIC_EXTERNAL_IPV6_ADDRESS_RANGES"
	// A regional backend service counts against one of these two, and against QuotaBackendServices.
	QuotaExternalBackendServices Quota = "REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES"
	QuotaInternalBackendServices Quota = "REGIONAL_INTERNAL_LB_BACKEND_SERVICES"
)

// QuotaFilteredItems limits how many items the filters of operation lists may
// discard in each minute of the clock. A list that discards at most 10,000 is
// free. The default is 750,000.
const QuotaFilteredItems Quota = "FILTERED_ITEMS_PER_MINUTE"

const (
	filteredItemsPerMinute = 750_000
	freeFilteredItems      = 10_000
)

// SetQuota sets a limit, or lifts it if limit is negative. Resources that
// already exceed it stay.
func (c *Cloud) SetQuota(quota Quota, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quotas[quota] = limit
}

func (w *world) usage(quota Quota) int {
	used := map[Quota]int{
		QuotaForwardingRules: len(w.rules.rows),
		QuotaTargetPools:     len(w.pools.rows),
		QuotaFirewalls:       len(w.firewalls.rows),
		QuotaHealthChecks:    len(w.checks.rows) + len(w.httpChecks.rows),
		QuotaBackendServices: len(w.services.rows),
		QuotaInstanceGroups:  len(w.groups.rows),
		QuotaEndpointGroups:  len(w.endpointGroups.rows),
		QuotaRoutes:          len(w.routes.rows),
	}
	for _, address := range w.addresses.rows {
		switch {
		case address.AddressType == internal:
			used[QuotaInternalAddresses]++
		case isIPv6Address(address):
			used[QuotaIPv6Ranges]++
		default:
			used[QuotaAddresses]++
		}
	}
	for at, service := range w.services.rows {
		switch scheme := cmp.Or(service.LoadBalancingScheme, external); {
		case scheme == internal:
			used[QuotaInternalBackendServices]++
		case scheme == external && at.scope().name() != global:
			used[QuotaExternalBackendServices]++
		}
	}
	return used[quota]
}

// reportQuotas returns quotas as a project or a region lists them. One without a limit shows -1.
func (c *Cloud) reportQuotas(quotas ...Quota) []*compute.Quota {
	var reported []*compute.Quota
	for _, quota := range quotas {
		limit, limited := c.quotas[quota]
		if !limited {
			limit = -1
		}
		reported = append(reported, &compute.Quota{
			Metric: string(quota), Limit: float64(max(limit, -1)), Usage: float64(c.live.usage(quota)),
			ForceSendFields: []string{"Limit", "Usage"},
		})
	}
	return reported
}

// checkQuota says whether there is room for the new resource at.
func (c *Cloud) checkQuota(quota Quota, at ref) error {
	limit, limited := c.quotas[quota]
	if !limited || limit < 0 || c.live.usage(quota) < limit {
		return nil
	}
	where, dimensions := "in region "+c.region, map[string]string{"region": c.region}
	if at.scope().name() == global {
		where, dimensions = "globally", map[string]string{global: global}
	}
	err := refusal(http.StatusForbidden, "quotaExceeded", "Quota '%s' exceeded. Limit: %d.0 %s.", quota, limit, where)
	err.quota = &compute.QuotaExceededInfo{
		MetricName: "compute.googleapis.com/" + snakeCase(string(quota)),
		LimitName:  string(quota) + "-per-project",
		Limit:      float64(limit),
		Dimensions: dimensions,
	}
	return err.delivered(inEither)
}

// rates counts the calls of one minute of the clock.
type rates struct {
	minute        time.Time
	reads, writes int
	filtered      int
}

func (r *rates) refill() {
	if minute := time.Now().Truncate(time.Minute); !minute.Equal(r.minute) {
		*r = rates{minute: minute}
	}
}

// chargeCall takes a call from this minute's allowance.
func (c *Cloud) chargeCall(kind CallKind) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return errClosed()
	}
	c.rates.refill()
	used, limit, metric := &c.rates.reads, c.opts.ReadsPerMinute, "Read requests"
	if kind == Write {
		used, limit, metric = &c.rates.writes, c.opts.WritesPerMinute, "Write requests"
	}
	if limit > 0 && *used >= limit {
		return errRateLimit(metric)
	}
	*used++
	return nil
}

// chargeFilter takes the items that a list discarded from this minute's allowance.
func (c *Cloud) chargeFilter(discarded int) error {
	if discarded <= freeFilteredItems {
		return nil
	}
	c.rates.refill()
	if limit := c.quotas[QuotaFilteredItems]; limit >= 0 && c.rates.filtered >= limit {
		return errRateLimit("Filtered list cost overhead")
	}
	c.rates.filtered += discarded
	return nil
}

func errRateLimit(metric string) error {
	err := refusal(http.StatusForbidden, reasonRateLimit,
		"Quota exceeded for quota metric '%s' and limit '%[1]s per minute' of service 'compute.googleapis.com' "+
			"for consumer 'project_number:%d'.", metric, ProjectNumber)
	err.info = "RATE_LIMIT_EXCEEDED"
	return err
}
