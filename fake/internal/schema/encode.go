package schema

import (
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const flushSize = 64 << 10

// Encode writes the parts of v that mask selects as JSON. As in the generated
// client, empty fields are left out unless ForceSendFields names them.
//
// The client's own marshalers cannot select fields, and they rescan their
// output at each level of nesting, which dominates the cost of a large list.
func Encode(w io.Writer, v any, mask Mask) error {
	e := encoder{out: w, layouts: map[reflect.Type]layout{}}
	e.value(reflect.ValueOf(v), mask, false)
	e.flush()
	if e.err != nil {
		return fmt.Errorf("encoding %T: %w", v, e.err)
	}
	return nil
}

type layout struct {
	fields []Field
	forced []int // index of ForceSendFields, if there is one
}

type encoder struct {
	out     io.Writer
	buf     []byte
	layouts map[reflect.Type]layout
	err     error
}

func (e *encoder) flush() {
	if e.err == nil {
		_, e.err = e.out.Write(e.buf)
	}
	e.buf = e.buf[:0]
}

func (e *encoder) value(v reflect.Value, mask Mask, quoted bool) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		e.text(v.String())
	case kind == reflect.Pointer && !v.IsNil():
		e.value(v.Elem(), mask, quoted)
	case kind == reflect.Struct:
		e.object(v, mask)
	case kind == reflect.Slice:
		e.array(v, mask)
	case kind == reflect.Map:
		e.dictionary(v, mask)
	case quoted:
		e.text(fmt.Sprint(v))
	case v.CanInt():
		e.buf = strconv.AppendInt(e.buf, v.Int(), 10)
	default:
		e.marshal(v.Interface())
	}
}

func (e *encoder) layoutOf(t reflect.Type) layout {
	l, ok := e.layouts[t]
	if !ok {
		forced, _ := t.FieldByName("ForceSendFields")
		l = layout{fields: fieldsOf(t), forced: forced.Index}
		e.layouts[t] = l
	}
	return l
}

func (e *encoder) object(v reflect.Value, mask Mask) {
	l := e.layoutOf(v.Type())
	var forced []string
	if l.forced != nil {
		forced, _ = reflect.TypeAssert[[]string](v.FieldByIndex(l.forced))
	}
	e.buf = append(e.buf, '{')
	first := true
	for _, f := range l.fields {
		field := v.Field(f.Index)
		if isEmpty(field) && !slices.Contains(forced, f.goName) {
			continue
		}
		if inner, selected := mask.child(f.Name); selected {
			e.key(f.Name, first)
			e.value(field, inner, f.quoted)
			first = false
		}
	}
	e.buf = append(e.buf, '}')
}

func (e *encoder) dictionary(v reflect.Value, mask Mask) {
	keys := v.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	e.buf = append(e.buf, '{')
	first := true
	for _, key := range keys {
		if inner, selected := mask.child(key.String()); selected {
			e.key(key.String(), first)
			e.value(v.MapIndex(key), inner, false)
			first = false
		}
	}
	e.buf = append(e.buf, '}')
}

func (e *encoder) array(v reflect.Value, mask Mask) {
	e.buf = append(e.buf, '[')
	for i := range v.Len() {
		if i > 0 {
			e.buf = append(e.buf, ',')
		}
		e.value(v.Index(i), mask, false)
		if len(e.buf) > flushSize {
			e.flush()
		}
	}
	e.buf = append(e.buf, ']')
}

func (e *encoder) key(name string, first bool) {
	if !first {
		e.buf = append(e.buf, ',')
	}
	e.text(name)
	e.buf = append(e.buf, ':')
}

func (e *encoder) text(s string) {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			e.marshal(s)
			return
		}
	}
	e.buf = append(append(append(e.buf, '"'), s...), '"')
}

func (e *encoder) marshal(v any) {
	data, err := json.Marshal(v)
	if err != nil && e.err == nil {
		e.err = err
	}
	e.buf = append(e.buf, data...)
}
