package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-lb/holdfast/loadbalancer"
)

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	draining := func(s Settings) string { return fmt.Sprint(*s.Draining) }
	rate := func(s Settings) string { return fmt.Sprint(*s.SampleRate) }
	labels := func(s Settings) string { return fmt.Sprint(s.Labels) }
	for _, c := range []struct {
		key, value string
		field      func(Settings) string
		want       string
	}{
		{annotationDraining, "0", draining, "0"},
		{annotationDraining, " 90\r\n", draining, "90"},
		{annotationDraining, `"090"`, draining, "90"},
		{annotationDraining, "1m30s", draining, "90"},
		{annotationDraining, "1H", draining, "3600"},
		{annotationSampleRate, ".5", rate, "0.5"},
		{annotationSampleRate, "0", rate, "0"},
		{annotationLabels, "a=1,b=", labels, "map[a:1 b:]"},
		{annotationLabels, " a = 1 ,\r\nb=2,a=1,", labels, "map[a:1 b:2]"},
		{annotationLabels, "équipe=café", labels, "map[équipe:café]"},
	} {
		service := manifest{}.service(t)
		service.Annotations = map[string]string{annotationLogging: "True", c.key: c.value}
		spec, err := Parse(testConfig(), service)
		if err != nil || c.field(spec.Settings) != c.want {
			t.Errorf("%s: %q gives %+v, want %s: %v", c.key, c.value, spec.Settings, c.want, err)
		}
	}
}

func TestASettingThatCannotBeReadIsRefusedByName(t *testing.T) {
	var tooMany []string
	for i := range maxLabels + 1 {
		tooMany = append(tooMany, fmt.Sprintf("k%d=v", i))
	}
	for key, values := range map[string][]string{
		annotationDraining:         {"-1", "3601", "1.5", "500ms", "1e3", "99999999999999999999", "soon"},
		annotationCheckInterval:    {"0", "301"},
		annotationCheckTimeout:     {"11"},
		annotationHealthyThreshold: {"0", "11", "2s"},
		annotationLogging:          {"maybe"},
		annotationSampleRate:       {"1.1", "-0.1", "50%", "0,5", "NaN"},
		annotationLabels:           {"Team=web", "=web", "a=1,a=2", "a=b c", "a:b", strings.Join(tooMany, ",")},
		annotationBackend:          {"neg"},
	} {
		for _, value := range values {
			service := manifest{}.service(t)
			service.Annotations = map[string]string{annotationCheckInterval: "10"}
			service.Annotations[key] = value
			_, err := Parse(testConfig(), service)
			if reasonOf(err) != loadbalancer.ReasonInvalidService || !strings.Contains(err.Error(), key) {
				t.Errorf("%s: %q gives %v", key, value, err)
			}
		}
	}
}
