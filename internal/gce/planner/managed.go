package planner

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
)

// managed returns the settings that the Service had asked for when its backend services were last written.
func (in Input) managed() []string {
	var names []string
	for _, backend := range model.All(in.live(), func(b model.BackendService) bool { return in.owns(b) }) {
		names = append(names, backend.Managed...)
	}
	return model.Set(names)
}

// dropped returns the settings that are no longer asked for. While an edit is refused, none counts as that.
func (c choices) dropped() []string {
	if c.partial {
		return nil
	}
	return model.Without(c.managed(), c.Spec.Settings.names())
}

// setting returns the value that is asked for, else the default if it was asked for before, else the live one.
func setting[T comparable](c choices, name string, asked *T, live, byDefault T) T {
	switch {
	case asked != nil:
		return *asked
	case slices.Contains(c.dropped(), name):
		return byDefault
	default:
		return live
	}
}

// withSettings gives a backend service the Service's settings.
func (c choices) withSettings(backend model.BackendService) model.BackendService {
	asked := c.Spec.Settings
	if c.Spec.UsesEndpointGroups() && !slices.Contains(backend.Managed, settingDraining) {
		backend.Draining = cmp.Or(backend.Draining, defaultDraining)
	}
	seconds := setting(c, settingDraining, asked.Draining, int64(backend.Draining/time.Second),
		int64(defaultDraining/time.Second))
	backend.Draining = time.Duration(seconds) * time.Second
	backend.Weighted = setting(c, settingWeighted, asked.Weighted, backend.Weighted, false)
	backend.PreferZone = setting(c, settingPreferZone, asked.PreferZone, backend.PreferZone, false)

	rate := backend.SampleRate
	if !backend.Logging {
		rate = 1
	}
	backend.Logging, backend.SampleRate = setting(c, settingLogging, asked.Logging, backend.Logging, false), 0
	if backend.Logging {
		backend.SampleRate = setting(c, settingSampleRate, asked.SampleRate, rate, 1)
	}
	if backend.Key().Base() != "" {
		// A label stays on record until the rules have lost it.
		forgotten := slices.DeleteFunc(c.dropped(), c.isLabelOnARule)
		backend.Managed = model.Without(model.Set(c.managed(), asked.names()), forgotten)
	}
	return backend
}

func (in Input) isLabelOnARule(setting string) bool {
	key, isLabel := strings.CutPrefix(setting, settingLabel)
	return isLabel && len(model.All(in.everything(), func(rule model.ForwardingRule) bool {
		_, labelled := rule.Labels[key]
		return labelled && in.owns(rule)
	})) > 0
}

// labelRules sets the labels on each rule. GCE takes none with the rule itself.
func (t *transition) labelRules() {
	for _, rule := range model.All(t.state, func(r model.ForwardingRule) bool { return t.wanted.Has(r.Key()) }) {
		labels := map[string]string{}
		maps.Copy(labels, rule.Labels)
		maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(t.dropped(), settingLabel+key) })
		maps.Copy(labels, t.Spec.Settings.Labels)
		if maps.Equal(labels, rule.Labels) {
			continue
		}
		rule.Labels = nil
		if len(labels) > 0 {
			rule.Labels = labels
		}
		// The backend service records a label first. No traffic depends on one, so nothing else waits for it.
		t.optionally(true, func() { update(t, model.SetLabels, rule, t.stepsOn(t.targets...)...) })
	}
}
