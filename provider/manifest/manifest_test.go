package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast-lb/holdfast/provider/manifest"
)

const (
	asYAML = "kind: Service\nmetadata: {name: web}\n"
	asJSON = `{"kind": "Service", "metadata": {"name": "web"}}`
)

func TestEveryFormGivesItsServices(t *testing.T) {
	for text, want := range map[string]int{
		"---\n# nothing\n---\n" + asYAML + "...\n":                                       1,
		"kind: Secret\ndata: {a: b}\n--- # next\n" + asYAML:                              1,
		"\ufeff" + strings.ReplaceAll(asYAML+"---\n"+asYAML, "\n", "\r\n"):               2,
		asJSON + "\n" + asJSON:                                                           2,
		`{"kind": "List", "items": [{"kind": "List", "items": [` + asJSON + `]}, null]}`: 1,
		`{"kind": "ServiceList", "items": [{"metadata": {"name": "web"}}]}`:              1,
		"apiVersion: serving.knative.dev/v1\n" + asYAML:                                  0,
	} {
		if got, err := manifest.Read(strings.NewReader(text)); err != nil || len(got.Services) != want {
			t.Errorf("%q gives %d Services, want %d: %v", text, len(got.Services), want, err)
		}
	}
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		asYAML + "---\n" + asYAML + "spec:\n\ttype: x\n": "yaml: line 7",
		asYAML + "---\n" + asYAML +
			"spec: {Type: x}\n": `document 2, from line 4: not a valid Service: unknown field "spec.Type"`,
		asYAML + "spec: {type: Loadbalancer}\n":            `spec.type is "Loadbalancer"`,
		asYAML + "spec: {ports: [{protocol: tcp}]}\n":      `spec.ports[0].protocol is "tcp"`,
		asYAML + "spec: {ports: [{port: eighty}]}\n":       "spec.ports.port: write a whole number",
		asYAML + "spec: {ports: [null]}\n":                 "spec.ports[0].port is 0",
		asYAML + strings.Repeat("a: 1\n", 100):             "already set in map\nand 80 more",
		asYAML + "spec: {ports: 80}\n":                     "spec.ports: write a list",
		asYAML + "spec: {ports: [80]}\n":                   "spec.ports: write keys with values",
		asYAML + "spec: {selector: {v: 2}}\n":              "spec.selector: write text, in quotes",
		asYAML + "spec: {publishNotReadyAddresses: 1}\n":   "write true or false",
		asYAML + "kind: Service\n":                         `key "kind" already set`,
		`{"kind": "List", "items": [{"kind": "Service"}]}`: "item 1: not a valid Service: metadata.name",
		strings.Repeat("#", 8<<20+1):                       "larger than 8192 KiB",
		`{"kind": "Service "}`:                             `"Service " is not the name of a kind`,
		"\x00\x01\x00\x00":                                 "not text",
	} {
		if _, err := manifest.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gives %v, want %q", text, err, want)
		}
	}
}

func aliased(anchorSize, aliases int) string {
	return "kind: ConfigMap\nanchor: &a " + strings.Repeat("x", anchorSize) + "\naliases: [" +
		strings.Repeat("*a,", aliases) + "]\n"
}

func nested(lists int) string {
	return strings.Repeat(`{"kind": "List", "items": [`, lists) + asJSON + strings.Repeat("]}", lists)
}

func TestInputThatWouldFillTheMemoryIsRefused(t *testing.T) {
	const aliases, lists = "aliases stand for more than 8 MiB", "nested more than 5 deep"
	anchors := []string{"kind: ConfigMap\na0: &a0 [x]\n"}
	for i := range 100 {
		anchors = append(anchors, fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i))
	}
	doubling := strings.Join(anchors, "")
	merged := "kind: ConfigMap\na: &a {key: " + strings.Repeat("x", 100_000) + "}\nb:\n" +
		strings.Repeat("- <<: *a\n", 100)
	for name, test := range map[string]struct{ text, want string }{
		"one large anchor":      {aliased(300_000, 10_000), aliases},
		"anchors of anchors":    {doubling, aliases},
		"merge keys":            {merged, aliases},
		"a little per document": {strings.Repeat(aliased(1000, 1000)+"---\n", 9), "document 9, from line 33: its YAML"},
		"an anchor in itself":   {"kind: ConfigMap\na: &a [*a]\n", aliases},
		"Lists in JSON":         {nested(4000), lists},
		"Lists in YAML":         {"# YAML\n" + nested(4000), lists},
		"one List too many":     {nested(6), lists},
	} {
		_, err := manifest.Read(strings.NewReader(test.text))
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s gives %.200v, want %q", name, err, test.want)
		}
	}
}

func TestAliasesAndListsWithinTheLimitsAreRead(t *testing.T) {
	shared := "kind: List\nitems:\n- {kind: Service, metadata: {name: a}, spec: &spec {ports: [{port: 80}]}}\n" +
		"- {kind: Service, metadata: {name: b}, spec: *spec}\n"
	got, err := manifest.Read(strings.NewReader(shared + "---\n" + nested(5) + nested(5)))
	if err != nil || len(got.Services) != 4 || got.Services[1].Spec.Ports[0].Port != 80 {
		t.Errorf("got %v, %v", got.Services, err)
	}
	_, err = manifest.Read(strings.NewReader(asYAML + "---\na: &a 1\nb: *a\n\tc: 2\n"))
	if err == nil || !strings.Contains(err.Error(), "yaml: line 6") {
		t.Errorf("a fault beside an alias gives %v, want its line in the file", err)
	}
}
