package schema

import (
	"fmt"
	"reflect"
	"strings"
)

// Mask is a parsed "fields" parameter. A nil Mask selects everything.
type Mask map[string]Mask

// ParseMask reads a selection such as "a,b/c,items(x,y)" of the fields of t.
func ParseMask(text string, t reflect.Type) (Mask, error) {
	var mask Mask
	if text = strings.ReplaceAll(text, " ", ""); text != "" {
		mask = Mask{}
		if err := mask.addAll(text, t); err != nil {
			return nil, err
		}
	}
	return mask, nil
}

func (m Mask) child(name string) (Mask, bool) {
	if m == nil {
		return nil, true
	}
	inner, ok := m[name]
	if !ok {
		inner, ok = m["*"]
	}
	return inner, ok
}

// addAll adds the comma-separated selections of text.
func (m Mask) addAll(text string, t reflect.Type) error {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			if err := m.add(text[start:i], t); err != nil {
				return err
			}
			start = i + 1
		}
	}
	return m.add(text[start:], t)
}

func (m Mask) add(selection string, t reflect.Type) error {
	name, rest := selection, ""
	if i := strings.IndexAny(selection, "/("); i >= 0 {
		name, rest = selection[:i], selection[i:]
	}
	inner, ok := childType(Element(t), name)
	if !ok || (strings.HasPrefix(rest, "(") && !strings.HasSuffix(rest, ")")) {
		return fmt.Errorf("invalid field selection %q", selection)
	}
	if rest == "" {
		m[name] = nil
		return nil
	}
	below, seen := m[name]
	if below == nil {
		below = Mask{}
	}
	if !seen { // Otherwise the whole field may be selected already, and must stay so.
		m[name] = below
	}
	if rest[0] == '(' {
		return below.addAll(rest[1:len(rest)-1], inner)
	}
	return below.add(rest[1:], inner)
}

func childType(t reflect.Type, name string) (reflect.Type, bool) {
	if t.Kind() == reflect.Map {
		return t.Elem(), name != ""
	}
	if f, ok := Lookup(t, name); ok {
		return t.Field(f.Index).Type, true
	}
	return t, name == "*"
}
