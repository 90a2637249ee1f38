package filter

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/holdfast-lb/holdfast/fake/internal/schema"
)

// A path leads from a resource to the values of a nested field.
type path []step

// A step selects a struct's field by index, or a map's entry by key.
type step struct {
	index int
	key   string
}

func parsePath(text string, t reflect.Type) (path, error) {
	var steps path
	for name := range strings.SplitSeq(text, ".") {
		if t = schema.Element(t); t.Kind() == reflect.Map {
			steps, t = append(steps, step{key: name}), t.Elem()
			continue
		}
		field, ok := schema.Lookup(t, name)
		if !ok {
			return nil, fmt.Errorf("unknown field %q", text)
		}
		steps, t = append(steps, step{index: field.Index}), t.Field(field.Index).Type
	}
	return steps, nil
}

// anyValue reports whether a value at the end of the path passes the test.
func (p path) anyValue(v reflect.Value, test func(string) bool) bool {
	switch v = reflect.Indirect(v); {
	case !v.IsValid():
		return false
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			if p.anyValue(v.Index(i), test) {
				return true
			}
		}
		return false
	case len(p) == 0:
		return test(fmt.Sprint(v))
	case v.Kind() == reflect.Map:
		return p[1:].anyValue(v.MapIndex(reflect.ValueOf(p[0].key)), test)
	default:
		return p[1:].anyValue(v.Field(p[0].index), test)
	}
}
