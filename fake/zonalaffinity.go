package fake

import "slices"

// preferZone narrows the eligible backends to the client's zone, as far as a service's zonal
// affinity asks. zone is "" for a client that is no VM.
func preferZone(affinity zonalAffinity, zone ref, all, eligible []backend) []backend {
	if affinity.Spillover != spillCrossZone && affinity.Spillover != stayWithinZone {
		return eligible
	}
	elsewhere := func(b backend) bool { return b.vm.scope() != zone }
	local := slices.DeleteFunc(slices.Clone(all), elsewhere)
	localEligible := slices.DeleteFunc(slices.Clone(eligible), elsewhere)
	switch {
	case len(local) == 0:
		return eligible
	case affinity.Spillover == stayWithinZone && len(localEligible) == 0:
		return local
	case affinity.Spillover == stayWithinZone:
		return localEligible
	case len(localEligible) == 0 || float64(len(localEligible))/float64(len(local)) < affinity.SpilloverRatio:
		return eligible
	}
	return localEligible
}
