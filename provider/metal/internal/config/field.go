package config

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	nullTag = "!!null"
	// maxFaults caps the reported faults, which YAML aliases could multiply without bound.
	maxFaults = 200
	// maxValues caps the values that are read, for the same reason.
	maxValues = 100_000
)

// document collects faults, so that one reading reports them all. Decoding into tagged structs
// would not: the YAML library's errors name no field, and a repeated key hides the rest of its mapping.
type document struct {
	name   string
	faults []error
	values int
	// lines says where each path was seen.
	lines map[string]int
	// origins says, for each range of each pool, which item of its addresses it comes from.
	origins [][]int
}

// failAt reports a fault at a path, or at the nearest enclosing one that the file has.
func (d *document) failAt(path, format string, args ...any) {
	place := d.name
	for known := path; known != "" && place == d.name; known = known[:max(0, strings.LastIndexAny(known, ".["))] {
		if line, found := d.lines[known]; found {
			place = fmt.Sprintf("%s:%d", d.name, line)
		}
	}
	if path != "" {
		place += ": " + path
	}
	if len(d.faults) < maxFaults {
		d.faults = append(d.faults, fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...)))
	}
}

// field is one value of the file. A method that finds it wrong records the
// fault and returns a zero value.
type field struct {
	*document
	node *yaml.Node
	path string
}

type keys map[string]func(field)

func (f field) fail(format string, args ...any) { f.failAt(f.path, format, args...) }

// visit calls read for a child node. It skips an empty one, which keeps its default.
func (f field) visit(path string, node *yaml.Node, read func(field)) {
	f.lines[path] = node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	f.values++
	if f.values == maxValues {
		f.failAt("", "the file has more than %d values", maxValues)
	}
	if node.ShortTag() != nullTag && f.values < maxValues {
		read(field{document: f.document, node: node, path: path})
	}
}

func (f field) object(known keys, required ...string) {
	if f.node.Kind != yaml.MappingNode {
		if f.node.ShortTag() != nullTag {
			f.fail("expected keys and values, such as %s: ...", slices.Sorted(maps.Keys(known))[0])
		}
		return
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(f.node.Content, 2) {
		key := pair[0].Value
		path := strings.TrimPrefix(f.path+"."+strings.Trim(strconv.Quote(key), `"`), ".")
		f.lines[path] = pair[0].Line
		switch {
		case seen[key]:
			f.failAt(path, "the key is given twice")
		case known[key] == nil:
			f.failAt(path, "%s", unknownKey(key, known))
		default:
			f.visit(path, pair[1], known[key])
		}
		seen[key] = true
		value := pair[1]
		if value.ShortTag() != nullTag && (value.Kind != yaml.SequenceNode || len(value.Content) > 0) {
			required = slices.DeleteFunc(required, func(name string) bool { return name == key })
		}
	}
	for _, name := range required {
		f.failAt(f.path+"."+name, "is required")
	}
}

func unknownKey(key string, known keys) string {
	if key == "authPass" {
		return "VRRPv3 has no password: remove the key, and use unicastPeers and a firewall to keep strangers out"
	}
	// The names that k0s has for the same settings.
	instead := map[string]string{
		"virtualRouterID":           "routerID",
		"advertIntervalSeconds":     "advertInterval",
		"lbAlgo":                    "scheduler",
		"lbKind":                    "forwarding",
		"delayLoop":                 "checkInterval",
		"persistenceTimeoutSeconds": "persistenceTimeout",
		"ipAddress":                 "address",
		"unicastSourceIP":           "unicastSource",
	}[key]
	names := slices.Sorted(maps.Keys(known))
	at := slices.IndexFunc(names, func(name string) bool { return name == instead || strings.EqualFold(name, key) })
	if at >= 0 {
		return "unknown key: write " + names[at]
	}
	return "unknown key: the keys here are " + strings.Join(names, ", ")
}

// each reads a list. A single value counts as a list of one.
func (f field) each(read func(field)) {
	if f.node.Kind != yaml.SequenceNode {
		f.visit(f.path+"[0]", f.node, read)
		return
	}
	for i, item := range f.node.Content {
		f.visit(fmt.Sprintf("%s[%d]", f.path, i), item, read)
	}
}

func list[T any](f field, read func(field) T) (values []T) {
	f.each(func(f field) { values = append(values, read(f)) })
	return values
}

func number[T uint8 | uint16 | uint32](f field, lowest T) T {
	highest := ^T(0)
	return scalar(f, fmt.Sprintf("a number from %d to %d", lowest, highest), func(text string) (T, bool) {
		value, err := strconv.ParseUint(text, 10, 32)
		return T(value), err == nil && value >= uint64(lowest) && value <= uint64(highest)
	})
}

// scalar parses a single value, and says what was expected if that fails.
func scalar[T any](f field, expected string, parse func(string) (T, bool)) T {
	var zero T
	if f.node.Kind != yaml.ScalarNode {
		f.fail("expected %s", expected)
		return zero
	}
	value, ok := parse(strings.TrimSpace(f.node.Value))
	if !ok {
		f.fail("%.60q is not %s", f.node.Value, expected)
		return zero
	}
	return value
}

func (f field) text() string {
	return scalar(f, "a word", func(text string) (string, bool) { return text, true })
}

func (f field) boolean() bool {
	return scalar(f, "true or false", func(text string) (bool, bool) {
		value, ok := map[string]bool{
			"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false,
		}[strings.ToLower(text)]
		return value, ok
	})
}

func choice[T ~string](f field, choices ...T) T {
	return scalar(f, fmt.Sprintf("one of %s", choices), func(text string) (T, bool) {
		at := slices.IndexFunc(choices, func(choice T) bool { return strings.EqualFold(string(choice), text) })
		return choices[max(at, 0)], at >= 0
	})
}

func (f field) duration(longest time.Duration) time.Duration {
	return scalar(f, fmt.Sprintf("a duration with its unit, such as 500ms or 10s, from 0 to %s", longest),
		func(text string) (time.Duration, bool) {
			value, err := time.ParseDuration(text)
			return value, err == nil && value >= 0 && value <= longest
		})
}

func parseRouterID(text string) (uint8, bool) {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 8)
	return uint8(id), err == nil && id > 0
}

// parseAddr accepts what a host can have as its address, and no zone, which is free text.
func parseAddr(text string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	return addr.Unmap(), err == nil && addr.Zone() == "" && addr.Unmap().IsGlobalUnicast()
}

func (f field) address() netip.Addr { return scalar(f, "a unicast IP address", parseAddr) }
