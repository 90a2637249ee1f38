package schema

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// Document is a JSON object whose members are not yet decoded.
type Document map[string]json.RawMessage

// Has reports whether the member is present and not null, which a decoded
// struct cannot tell of a zero value.
func (d Document) Has(name string) bool {
	value, ok := d[name]
	return ok && string(value) != "null"
}

// Merge applies a JSON merge patch (RFC 7386) to an object: objects merge,
// null removes, and everything else, arrays included, replaces.
func Merge(base, patch []byte) ([]byte, error) {
	merged, changes := Document{}, Document{}
	if isObject(base) {
		if err := json.Unmarshal(base, &merged); err != nil {
			return nil, fmt.Errorf("reading the object to patch: %w", err)
		}
	}
	if err := json.Unmarshal(patch, &changes); err != nil {
		return nil, fmt.Errorf("reading the patch: %w", err)
	}
	for name, value := range changes {
		switch {
		case !changes.Has(name):
			delete(merged, name)
		case isObject(value):
			inner, err := Merge(merged[name], value)
			if err != nil {
				return nil, err
			}
			merged[name] = inner
		default:
			merged[name] = value
		}
	}
	data, err := json.Marshal(merged)
	if err != nil {
		return nil, fmt.Errorf("writing the patched object: %w", err)
	}
	return data, nil
}

func isObject(data []byte) bool {
	return bytes.HasPrefix(data, []byte("{"))
}
