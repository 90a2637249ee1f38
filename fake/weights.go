package fake

import (
	"math"
	"slices"
	"strconv"

	"google.golang.org/api/compute/v1"
)

const (
	maxWeight = 1000

	unavailableWeight = "UNAVAILABLE_WEIGHT"
)

// SetProbeWeight sets the function that gives the X-Load-Balancing-Endpoint-Weight header of a
// VM's answer to a probe on a port, whether that passes or fails. With nil, the default, no VM
// sends the header. Probes notice a new function as they do one of SetProbeAnswer.
func (c *Cloud) SetProbeWeight(weight func(instance string, port int) (weight int, sent bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edit(func(w *world) { w.probeWeight = weight })
}

// weightOf returns the weight that a VM reports, or else the weightError of its health status.
func (r probeRound) weightOf(vm ref) (weight int, weightError string) {
	if !r.reached[vm] {
		return 0, unavailableWeight
	}
	sent := false
	if r.weight != nil {
		weight, sent = r.weight(vm.name(), int(r.port))
	}
	switch {
	case !sent:
		return 0, "MISSING_WEIGHT"
	case weight < 0 || weight > maxWeight:
		return 0, "INVALID_WEIGHT"
	}
	return weight, ""
}

func (r probeRound) reportWeight(vm ref, status *compute.HealthStatus) {
	weight, weightError := r.weightOf(vm)
	if weightError != "" {
		status.WeightError = weightError
		return
	}
	status.Weight = strconv.Itoa(weight)
}

// weigh gives backends their reported weights. One answer without a valid weight leaves them all equal.
func (r probeRound) weigh(backends []backend) {
	weights := make([]int, len(backends))
	for i, b := range backends {
		weight, weightError := r.weightOf(b.vm)
		if weightError != "" && weightError != unavailableWeight {
			return
		}
		weights[i] = weight
	}
	for i := range backends {
		backends[i].weight = weights[i]
	}
}

// eligible returns the first of these classes that has a backend: healthy with a
// weight above 0, unhealthy with one, healthy without one, and the rest.
func eligible(backends []backend) []backend {
	for _, class := range []struct{ weighs, healthy bool }{{true, true}, {true, false}, {false, true}} {
		members := slices.DeleteFunc(slices.Clone(backends), func(b backend) bool {
			return (b.weight > 0) != class.weighs || b.healthy != class.healthy
		})
		if len(members) > 0 {
			return members
		}
	}
	return backends
}

// share is a backend's weight within its class. Backends of weight 0 share equally.
func (b backend) share() float64 { return float64(max(b.weight, 1)) }

// score ranks a backend for a client. Rendezvous hashing keeps a client on its VM while others
// come and go, and the logarithm makes each VM win in proportion to its share.
func (b backend) score(client string) float64 {
	uniform := float64(hash(string(b.vm)+client)) / math.MaxUint64
	return math.Log(uniform) / b.share()
}
