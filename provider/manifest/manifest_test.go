package manifest_test

import (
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
