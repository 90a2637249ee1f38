package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// schema is the part of a JSON schema that says which keys and words there are.
type schema struct {
	Ref         string `json:"$ref"`
	Properties  map[string]*schema
	Definitions map[string]*schema
	// Else is an item of a list, which may also stand alone.
	Else     *schema
	Examples []string
}

func readJSON[T any](t *testing.T, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile("../../../../deploy/" + name)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// The decoder's messages list its keys and words, so they show whether the schema has the same.
func TestTheSchemaHasTheDecodersKeysAndWords(t *testing.T) {
	root := readJSON[*schema](t, "holdfast.schema.json")
	var visit func(s *schema, format string)
	visit = func(s *schema, format string) {
		fault := func(value string) string {
			_, err := Parse("file", fmt.Sprintf(format, value))
			return fmt.Sprint(err) + "\n"
		}
		switch {
		case s.Ref != "":
			visit(root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")], format)
		case s.Else != nil:
			visit(s.Else, format)
		case len(s.Examples) > 1:
			_, words, _ := strings.Cut(fault("unheard-of"), "is not one of [")
			words, _, _ = strings.Cut(words, "]")
			got, want := slices.Sorted(slices.Values(s.Examples)), slices.Sorted(strings.FieldsSeq(words))
			if !slices.Equal(got, want) {
				t.Errorf("in %s the schema has %v, and the decoder %v", format, got, want)
			}
		case s.Properties != nil:
			keys := "the keys here are " + strings.Join(slices.Sorted(maps.Keys(s.Properties)), ", ") + "\n"
			if got := fault("{unheard-of: 1}"); !strings.Contains(got, keys) {
				t.Errorf("in %s the schema says %sThe decoder says: %s", format, keys, got)
			}
			for key, property := range s.Properties {
				visit(property, fmt.Sprintf(format, "{"+key+": %s}"))
			}
		}
	}
	visit(root, "%s")
}

// Helm cannot follow a reference to another file, so the chart has a copy.
func TestTheChartHasTheSchema(t *testing.T) {
	type document struct{ Properties, Definitions map[string]any }
	published := readJSON[document](t, "holdfast.schema.json")
	chart := readJSON[document](t, "chart/values.schema.json").Definitions
	// The control plane's address is installed without the chart.
	delete(published.Properties, "controlPlane")
	delete(published.Definitions, "instance")
	delete(published.Definitions, "virtualServer")
	published.Definitions["file"] = map[string]any{
		"type": "object", "additionalProperties": false, "properties": published.Properties,
	}
	for name, want := range published.Definitions {
		if diff := cmp.Diff(want, chart[name]); diff != "" {
			t.Errorf("the definition %s (-published +chart):\n%s", name, diff)
		}
	}
}
