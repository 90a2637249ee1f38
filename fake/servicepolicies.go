package fake

import (
	"cmp"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

const (
	perConnection = "PER_CONNECTION"
	perSession    = "PER_SESSION"

	weightedMaglev     = "WEIGHTED_MAGLEV"
	weightedRendezvous = "WEIGHTED_GCP_RENDEZVOUS"

	zonalAffinityDisabled = "ZONAL_AFFINITY_DISABLED"
	spillCrossZone        = "ZONAL_AFFINITY_SPILL_CROSS_ZONE"
	stayWithinZone        = "ZONAL_AFFINITY_STAY_WITHIN_ZONE"

	externalIdleSeconds   = 60
	internalIdleSeconds   = 600
	minIdleSeconds        = 60
	maxSessionIdleSeconds = 57600

	fieldTracking = "resource.connectionTrackingPolicy"
	fieldLogging  = "resource.logConfig"
	fieldLocality = "resource.localityLbPolicy"
	fieldZonal    = "resource.networkPassThroughLbTrafficPolicy.zonalAffinity"
)

type zonalAffinity = compute.BackendServiceNetworkPassThroughLbTrafficPolicyZonalAffinity

func checkSessionAffinity(s *compute.BackendService) error {
	allowed := []string{noAffinity, "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_PORT_PROTO"}
	if s.LoadBalancingScheme == internal {
		allowed = append(allowed, "CLIENT_IP_NO_DESTINATION")
	}
	return checkEnum("resource.sessionAffinity", s.SessionAffinity, allowed...)
}

func (c *Cloud) admitConnectionTracking(s *compute.BackendService) error {
	policy := s.ConnectionTrackingPolicy
	if policy == nil {
		return nil
	}
	const fieldPersistence = fieldTracking + ".connectionPersistenceOnUnhealthyBackends"
	policy.TrackingMode = cmp.Or(policy.TrackingMode, perConnection)
	persistence := cmp.Or(policy.ConnectionPersistenceOnUnhealthyBackends, "DEFAULT_FOR_PROTOCOL")
	policy.ConnectionPersistenceOnUnhealthyBackends = persistence
	switch {
	case policy.EnableStrongAffinity && (!c.opts.AllowStrongAffinity || s.LoadBalancingScheme == internal):
		return errInvalid(fieldTracking+".enableStrongAffinity", true, "EnableStrongAffinity is not supported.")
	case persistence == "ALWAYS_PERSIST" && policy.TrackingMode == perSession:
		return errInvalid(fieldPersistence, persistence, "It cannot be used with tracking mode PER_SESSION.")
	}
	return cmp.Or(
		checkEnum(fieldTracking+".trackingMode", policy.TrackingMode, perConnection, perSession),
		checkEnum(fieldPersistence, persistence, "DEFAULT_FOR_PROTOCOL", "NEVER_PERSIST", "ALWAYS_PERSIST"),
		checkRange(fieldTracking+".idleTimeoutSec", idleSeconds(s), minIdleSeconds, maxIdleSeconds(s)),
	)
}

// idleSeconds is how long a balancer remembers a flow without packets.
func idleSeconds(s *compute.BackendService) int64 {
	if policy := s.ConnectionTrackingPolicy; policy != nil && policy.IdleTimeoutSec != 0 {
		return policy.IdleTimeoutSec
	}
	if s.LoadBalancingScheme == internal {
		return internalIdleSeconds
	}
	return externalIdleSeconds
}

func maxIdleSeconds(s *compute.BackendService) int64 {
	policy := s.ConnectionTrackingPolicy
	tracksSessions := policy.TrackingMode == perSession && pinsClients(s.SessionAffinity)
	switch {
	case tracksSessions && (s.LoadBalancingScheme == internal || policy.EnableStrongAffinity):
		return maxSessionIdleSeconds
	case s.LoadBalancingScheme == internal:
		return internalIdleSeconds
	}
	return externalIdleSeconds
}

func admitLogConfig(p proposal[compute.BackendService]) error {
	config := p.next.LogConfig
	if config == nil {
		return nil
	}
	// A sample rate of 0 logs nothing, while an absent one logs everything.
	sent, err := decode[schema.Document](p.document["logConfig"])
	if err != nil {
		return err
	}
	if !config.Enable {
		if sent.Has("sampleRate") || config.OptionalMode != "" || len(config.OptionalFields) > 0 {
			return errInvalid(fieldLogging+".enable", false,
				"sampleRate, optionalMode and optionalFields can only be specified if logging is enabled.")
		}
		return nil
	}
	if !sent.Has("sampleRate") {
		config.SampleRate = 1
	}
	config.OptionalMode = cmp.Or(config.OptionalMode, "EXCLUDE_ALL_OPTIONAL")
	if len(config.OptionalFields) > 0 && config.OptionalMode != "CUSTOM" {
		return errInvalid(fieldLogging+".optionalFields", config.OptionalFields,
			"It can only be specified if optionalMode is CUSTOM.")
	}
	return cmp.Or(
		checkRatio(fieldLogging+".sampleRate", config.SampleRate),
		checkEnum(fieldLogging+".optionalMode", config.OptionalMode,
			"EXCLUDE_ALL_OPTIONAL", "INCLUDE_ALL_OPTIONAL", "CUSTOM"),
	)
}

// echoLogConfig returns a copy that shows the zero values that mean something.
func echoLogConfig(config compute.BackendServiceLogConfig) *compute.BackendServiceLogConfig {
	config.ForceSendFields = []string{"Enable"}
	if config.Enable {
		config.ForceSendFields = append(config.ForceSendFields, "SampleRate")
	}
	return &config
}

func isWeighted(s *compute.BackendService) bool {
	return slices.Contains([]string{weightedMaglev, weightedRendezvous}, s.LocalityLbPolicy)
}

func checkLocalityPolicy(s *compute.BackendService, check *compute.HealthCheck) error {
	if isWeighted(s) && check.HttpHealthCheck == nil {
		return errInvalid(fieldLocality, s.LocalityLbPolicy, "Weighted load balancing needs an HTTP health check.")
	}
	if s.LoadBalancingScheme == internal {
		return checkEnum(fieldLocality, s.LocalityLbPolicy, "", "GCP_RENDEZVOUS", weightedRendezvous)
	}
	return checkEnum(fieldLocality, s.LocalityLbPolicy, "", "MAGLEV", weightedMaglev)
}

// zonalAffinityOf returns the zero value for a service without one.
func zonalAffinityOf(s *compute.BackendService) zonalAffinity {
	if policy := s.NetworkPassThroughLbTrafficPolicy; policy != nil && policy.ZonalAffinity != nil {
		return *policy.ZonalAffinity
	}
	return zonalAffinity{}
}

func checkZonalAffinity(s *compute.BackendService) error {
	const field = fieldZonal + ".spillover"
	affinity := zonalAffinityOf(s)
	spillover := cmp.Or(affinity.Spillover, zonalAffinityDisabled)
	subsets := s.Subsetting != nil && cmp.Or(s.Subsetting.Policy, "NONE") != "NONE"
	switch {
	case spillover != zonalAffinityDisabled && s.LoadBalancingScheme != internal:
		return errInvalid(field, spillover, "Zonal affinity is only for INTERNAL backend services.")
	case spillover != zonalAffinityDisabled && subsets:
		return errInvalid(field, spillover, "Zonal affinity cannot be used with subsetting.")
	}
	return cmp.Or(
		checkEnum(field, spillover, zonalAffinityDisabled, spillCrossZone, stayWithinZone),
		checkRatio(fieldZonal+".spilloverRatio", affinity.SpilloverRatio),
	)
}
