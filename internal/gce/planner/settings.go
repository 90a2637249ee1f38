package planner

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

const (
	defaultDraining = 30 * time.Second
	// The API's limits.
	maxDraining  = 3600
	maxCheckTime = 300
	maxThreshold = 10
	maxLabels    = 64
	// maxLabelKeys leaves room in the backend service's description, which records them.
	maxLabelKeys = 1000
)

// The names under which a backend service records the settings that its Service has asked for.
const (
	settingDraining   = "draining"
	settingInterval   = "check-interval"
	settingTimeout    = "check-timeout"
	settingHealthy    = "healthy-threshold"
	settingUnhealthy  = "unhealthy-threshold"
	settingLogging    = "logging"
	settingSampleRate = "sample-rate"
	settingWeighted   = "weighted"
	settingPreferZone = "prefer-zone"
	// settingLabel comes before a label's key.
	settingLabel = "label:"
)

var labelPattern = regexp.MustCompile(`^([\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]{0,62})=([\p{Ll}\p{Lo}\p{N}_-]{0,63})$`)

// Settings are what a Service on endpoint groups may ask for. Nil means that it does not.
// Such a setting goes back to its default if it was asked for before, and is otherwise left as it is.
type Settings struct {
	// These three are seconds.
	Draining, Interval, Timeout   *int64
	Healthy, Unhealthy            *int64
	Logging, Weighted, PreferZone *bool
	SampleRate                    *float64
	Labels                        map[string]string
}

type settingInfo struct {
	name, annotation string
	asked            bool
}

func (s Settings) table() []settingInfo {
	return []settingInfo{
		{settingDraining, annotationDraining, s.Draining != nil},
		{settingInterval, annotationCheckInterval, s.Interval != nil},
		{settingTimeout, annotationCheckTimeout, s.Timeout != nil},
		{settingHealthy, annotationHealthyThreshold, s.Healthy != nil},
		{settingUnhealthy, annotationUnhealthyThreshold, s.Unhealthy != nil},
		{settingLogging, annotationLogging, s.Logging != nil},
		{settingSampleRate, annotationSampleRate, s.SampleRate != nil},
		{settingWeighted, annotationWeighted, s.Weighted != nil},
		{settingPreferZone, "", s.PreferZone != nil},
	}
}

// names returns the sorted names of the settings that are asked for.
func (s Settings) names() []string {
	var names []string
	for _, setting := range s.table() {
		if setting.asked {
			names = append(names, setting.name)
		}
	}
	for key := range s.Labels {
		names = append(names, settingLabel+key)
	}
	return model.Set(names)
}

// annotations returns those that ask for a setting.
func (s Settings) annotations() []string {
	var keys []string
	for _, setting := range s.table() {
		if setting.asked && setting.annotation != "" {
			keys = append(keys, setting.annotation)
		}
	}
	if len(s.Labels) > 0 {
		keys = append(keys, annotationLabels)
	}
	return keys
}

func (s *Spec) readSettings(service *v1.Service) error {
	annotations, settings := service.Annotations, &s.Settings
	number := func(field **int64, key string, lowest, highest int64, inSeconds bool) (err error) {
		*field, err = readNumber(annotations, key, lowest, highest, inSeconds)
		return err
	}
	s.readSpreading(service)
	err := cmp.Or(
		number(&settings.Draining, annotationDraining, 0, maxDraining, true),
		number(&settings.Interval, annotationCheckInterval, 1, maxCheckTime, true),
		number(&settings.Timeout, annotationCheckTimeout, 1, maxCheckTime, true),
		number(&settings.Healthy, annotationHealthyThreshold, 1, maxThreshold, false),
		number(&settings.Unhealthy, annotationUnhealthyThreshold, 1, maxThreshold, false),
		s.readLogging(annotations), s.readLabels(annotations[annotationLabels]))
	if settings.Interval != nil && settings.Timeout != nil && *settings.Timeout > *settings.Interval {
		return invalid("annotation %s is longer than %s: a probe must end before the next begins",
			annotationCheckTimeout, annotationCheckInterval)
	}
	return err
}

// readNumber reads a whole number. Seconds may also be written like 90s or 5m.
func readNumber(annotations map[string]string, key string, lowest, highest int64, inSeconds bool) (*int64, error) {
	text := plain(annotations[key])
	if text == "" {
		return nil, nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if duration, notOne := time.ParseDuration(text); inSeconds && notOne == nil && duration%time.Second == 0 {
		number, err = int64(duration/time.Second), nil
	}
	if err == nil && number >= lowest && number <= highest {
		return &number, nil
	}
	unit := ""
	if inSeconds {
		unit = " of seconds"
	}
	return nil, invalid("annotation %s is %.64q: write a whole number%s from %d to %d",
		key, annotations[key], unit, lowest, highest)
}

func (s *Spec) readLogging(annotations map[string]string) error {
	if text := annotations[annotationLogging]; plain(text) != "" {
		on, valid := parseSwitch(text)
		if !valid {
			return invalid("annotation %s is %.64q: write true or false", annotationLogging, text)
		}
		s.Settings.Logging = &on
	}
	text := annotations[annotationSampleRate]
	if plain(text) == "" {
		return nil
	}
	rate, err := strconv.ParseFloat(plain(text), 64)
	if inRange := rate >= 0 && rate <= 1; err != nil || !inRange {
		return invalid("annotation %s is %.64q: write a number from 0 to 1, such as 0.1", annotationSampleRate, text)
	}
	if on := s.Settings.Logging; on == nil || !*on {
		s.ignore("annotation %s has no effect unless annotation %s is true", annotationSampleRate, annotationLogging)
		return nil
	}
	s.Settings.SampleRate = &rate
	return nil
}

func (s *Spec) readLabels(text string) error {
	labels, keyBytes := map[string]string{}, 0
	for entry := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == '\n' }) {
		key, value, _ := strings.Cut(strings.Trim(entry, decoration), "=")
		key, value = strings.Trim(key, decoration), strings.Trim(value, decoration)
		earlier, repeated := labels[key]
		switch {
		case key+value == "":
			continue
		case !labelPattern.MatchString(key + "=" + value):
			return invalid("annotation %s has %.130q: write key=value, each with up to 63 lower-case letters, "+
				"digits, - and _, and begin the key with a letter", annotationLabels, entry)
		case repeated && earlier != value:
			return invalid("annotation %s gives label %s two values: remove one", annotationLabels, key)
		case !repeated:
			labels[key], keyBytes = value, keyBytes+len(settingLabel+key)
		}
		if len(labels) > maxLabels || keyBytes > maxLabelKeys {
			return invalid("annotation %s has too many labels: use fewer, or shorter keys", annotationLabels)
		}
	}
	if len(labels) > 0 {
		s.Settings.Labels = labels
	}
	return nil
}

// readSpreading reads how connections are to be spread over the nodes.
func (s *Spec) readSpreading(service *v1.Service) {
	switch value := service.Annotations[annotationWeighted]; {
	case plain(value) == "":
	case plain(value) != "pods-per-node":
		s.ignore("annotation %s is %.64q, which is ignored: write pods-per-node", annotationWeighted, value)
	case s.IsInternal():
		s.ignore("annotation %s has no effect on an internal balancer", annotationWeighted)
	case !s.Local:
		s.ignore("annotation %s has no effect unless externalTrafficPolicy is Local", annotationWeighted)
	default:
		s.Settings.Weighted = new(true)
	}
	// PreferClose is the older name of PreferSameZone, and PreferSameNode falls back to the zone.
	zonal := []string{"PreferSameZone", "PreferClose", "PreferSameNode"}
	if wish := service.Spec.TrafficDistribution; wish != nil && s.IsInternal() && slices.Contains(zonal, *wish) {
		s.Settings.PreferZone = new(true)
	}
}
