package planner

import (
	"maps"
	"slices"
	"strings"
)

// maxNamedAnnotations bounds the Event about annotations that have no effect.
const maxNamedAnnotations = 10

// warnOfUnused names the annotations of ours and of GKE's that nothing here acts on.
func (s *Spec) warnOfUnused(annotations map[string]string) {
	var ours, gke, otherScheme []string
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		switch key {
		case annotationGlobalAccess, annotationSubnet, annotationShare, annotationOldShare, annotationExclusiveAddress:
			if !s.IsInternal() {
				otherScheme = append(otherScheme, key)
			}
		case annotationTier:
			if s.IsInternal() {
				otherScheme = append(otherScheme, key)
			}
		case annotationInterruptions, annotationPaused, annotationKeepAddress, annotationType, annotationOldType,
			annotationAddresses, annotationIngressGCE:
		case annotationBackend, annotationDraining, annotationCheckInterval, annotationCheckTimeout,
			annotationHealthyThreshold, annotationUnhealthyThreshold, annotationLogging, annotationSampleRate,
			annotationLabels, annotationIPv6Subnet, annotationWeighted:
		case AnnotationTargetPool, AnnotationBackendService, "cloud.google.com/neg-status":
			// Controllers write these.
		default:
			if strings.HasPrefix(key, ownPrefix) {
				ours = append(ours, key)
			} else if isGKEs(key) {
				gke = append(gke, key)
			}
		}
	}
	kind := "external"
	if s.IsInternal() {
		kind = "internal"
	}
	s.ignoreAll(ours, "means nothing on GCE: it is for bare metal only, or misspelt")
	s.ignoreAll(gke, "is one of GKE's that Holdfast does not act on")
	s.ignoreAll(otherScheme, "has no effect on an "+kind+" balancer")
}

func (s *Spec) ignoreAll(keys []string, why string) {
	for _, key := range keys[:min(len(keys), maxNamedAnnotations)] {
		s.ignore("annotation %s %s", key, why)
	}
	if more := len(keys) - maxNamedAnnotations; more > 0 {
		s.ignore("each of %d more annotations %s", more, why)
	}
}

func isGKEs(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix("."+prefix, ".networking.gke.io") || strings.HasSuffix("."+prefix, ".cloud.google.com")
}
